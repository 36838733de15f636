from gengap.cli.main import main

main()
