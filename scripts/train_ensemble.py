"""For `ray submit cluster.yaml scripts/train_ensemble.py`, which copies only this file."""

from bdecf.cli.submit import main

if __name__ == "__main__":
    main()
