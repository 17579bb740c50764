"""The vLLM backend, and every use of vLLM's internals. vLLM is not forked: it is started with a
scheduler class and a worker class of ours.

In the server's process:

    flags, arguments  build the configuration that `vllm serve` would, and `speculation` chooses the
                      length of drafts. The outcome reaches the other processes as a `seam`.
    interfaces        looks for each part of vLLM that these files use, and `proof` sends a trial
                      reply that only the masks can cause
    backend           sends prompt ids, with the reply's spec in `extra_args`, so that vLLM's own
                      checks never see a user's schema. `vision` adds the images.
    ranks             keeps a reply's attempts on the data-parallel rank that has its cache
    passes            notes which tokens came in which pass, for an explanation

In the engine core:

    scheduler         builds each request's grammar and index on threads, which is quicker than
                      sending them. `grammar` and `drafting` wrap them, since an exception there
                      would end every request.
    planner           chooses whose drafts a step verifies, by the costs that `step_timer` measures,
                      and `steps` fits them into asynchronous scheduling
    fairness, pace    order the queue by key, preempt a key's surplus, and pause a slow backlog
    step_masks        sends each distinct mask of a step once

In the worker:

    worker, runners   copy the drafts' tokens into the model runner
    cpu_fixes         repairs faults of vLLM's CPU build

vLLM's stop strings would cut a call, and its check for repetition would start again with each
attempt, so the engine applies its own.
"""
