"""One pass over the program: the session, the recorder, model calls, batches and tracing."""
