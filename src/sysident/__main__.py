from sysident.cli.app import main

main()
