# Five rules. Give it after a profile: ./run_all.sh quick k5
K: 5
