from cuebook.cli import main

main(prog_name="cuebook")
