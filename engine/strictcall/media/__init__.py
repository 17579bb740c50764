"""Reads the files that requests hold: images, PDFs, and those at an allowed address."""
