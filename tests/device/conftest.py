# Importing these registers a torch device for good. test_device.py gives them a process.
collect_ignore = ["stand_in.py", "on_stand_in.py", "captured.py"]
