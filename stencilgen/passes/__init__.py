"""IR to IR, one rewrite a file. `stencilgen.pipeline` lists them in order."""
