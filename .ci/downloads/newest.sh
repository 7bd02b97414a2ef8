conda_env newest-python python=3.14
