from outlay_sidecar.cli import main

main()
