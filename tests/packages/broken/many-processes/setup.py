import subprocess

for sleeper in [subprocess.Popen(["sleep", "100"]) for _ in range(20)]:
    sleeper.wait()
