raise ImportError("hidden by lean_tensorflow() in scenario_runs.py")
