from bdecf.cli.main import main

main()
