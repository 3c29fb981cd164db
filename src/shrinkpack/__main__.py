from shrinkpack.cli import main

main()
