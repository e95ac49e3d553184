# Each release's folder holds the scaffolded plugin, whose own test is run by test_promises.py.
collect_ignore_glob = ["*/plugin"]
