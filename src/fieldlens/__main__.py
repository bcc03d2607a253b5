from fieldlens.cli import main

main()
