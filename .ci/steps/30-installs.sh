# An install from a git URL runs a model.
new_venv from-git python3 "git+file://$root"
first_run from-git
