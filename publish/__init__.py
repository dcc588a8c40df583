"""Makes `results/`, and the tables of the README and docs that show it. Run as `./run_all.sh --publish`."""
