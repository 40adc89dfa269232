from pgitool.cli.main import main

main()
