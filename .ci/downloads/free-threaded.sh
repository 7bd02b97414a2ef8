conda_env free-threaded-python python-freethreading=3.14
