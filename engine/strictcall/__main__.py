from strictcall.cli import app

if __name__ == "__main__":
    app(prog_name="strictcall")
