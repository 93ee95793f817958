import subprocess
import sys
from pathlib import Path

tool = Path("tool-1.0-py3-none-any.whl").absolute()
tool.write_text("cut short")
url = f"{tool.as_uri()}#sha256={'0' * 64}"
subprocess.check_call([sys.executable, "-m", "pip", "download", "--dest", "tools", url])
