# Our own wheel is left to the step, because other steps may be building it now.
new_venv torch python3 torch==2.13.0
