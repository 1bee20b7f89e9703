from stencilgen.cli import main

main(prog_name="stencilgen")
