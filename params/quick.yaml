# The default: a dense block of Koohii on two cores. Its values are the defaults in kmem/params.py.
profile: quick
