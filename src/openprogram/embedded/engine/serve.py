"""The child process: llama.cpp's server, for as long as the process that started it lives."""

import ctypes
import json
import os
import select
import shutil
import sys
import threading


def main() -> None:
    options = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_end_with_parent, args=(options["parent"], options["scratch"]), daemon=True)
    watcher.start()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    if options["kernels"]:  # the engine calls the first routine of each name that was loaded
        ctypes.CDLL(options["kernels"], ctypes.RTLD_GLOBAL)
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = options["file"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [options["key"]]
    params.ui = False
    params.verbosity = 1
    params.n_ctx = options["context_tokens"]
    params.n_parallel = 1
    params.n_batch = 128  # a request can be abandoned only between batches
    params.n_ubatch = params.n_batch
    params.cache_ram_mib = 0  # prefixes.py does this job
    params.cache_idle_slots = False
    params.slot_save_path = options["scratch"] + os.sep
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE  # mapped weights would stay beside repacked ones
    params.warmup = False
    params.fit_params = False  # it would load the vocabulary a second time, to plan for GPUs
    params.n_threads_http = 2
    for cpu in (params.cpuparams, params.cpuparams_batch):
        cpu.poll = 0
        if options["threads"]:
            cpu.n_threads = options["threads"]
    server = xllamacpp.Server(params)
    print(server.listening_address, file=answer, flush=True)
    watcher.join()


def _end_with_parent(parent: int, scratch: str) -> None:
    # The pipe closes when the parent dies, unless a fork of the parent still holds it.
    while os.getppid() == parent and not select.select([0], [], [], 1)[0]:
        pass
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
