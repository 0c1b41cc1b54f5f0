"""``python -m blastwise``, for a Windows whose PATH lacks the scripts folder."""

from blastwise.cli import main

if __name__ == "__main__":
    main()
