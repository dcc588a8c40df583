from kmem.cli import main

main()
