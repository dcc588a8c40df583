# Fifteen rules. Give it after a profile: ./run_all.sh quick k15
K: 15
