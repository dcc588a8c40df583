from kmem.run.cli import main

main()
