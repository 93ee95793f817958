"""/metrics, and the alert rules as Prometheus itself evaluates them."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.browser import visitor
from tests.support.commands import PROGRAMS
from tests.support.records import MISSING_HEADER, Records
from wheelfarm_master.audits.records import record_audit

RULES = Path(__file__).parents[3] / "deploy/prometheus/alerts.yml"

# A sample every 5 minutes for 5 hours. A time of 0 is the start.
HEALTHY = {
    "up": "1x60",
    "wheelfarm_master_up": "1x60",
    "wheelfarm_paused": "0x60",
    'wheelfarm_slaves{state="building"}': "1x60",
    'wheelfarm_slaves{state="set-aside"}': "0x60",
    'wheelfarm_jobs{target="t",state="queued"}': "5x60",
    'wheelfarm_jobs{target="t",state="building"}': "1x60",
    'wheelfarm_stranded_jobs{target="t"}': "0x60",
    "wheelfarm_build_timestamp_seconds": "0+300x60",
    "wheelfarm_build_timeout_seconds": "10800x60",
    "wheelfarm_poll_timestamp_seconds": "0+300x60",
    "wheelfarm_poll_interval_seconds": "60x60",
    "wheelfarm_poll_failed": "0x60",
    "wheelfarm_disk_free_bytes": "1e11x60",
    'wheelfarm_slave_disk_free_bytes{slave="pi"}': "1e10x60",
    'wheelfarm_builds_last_hour{outcome="built"}': "50x60",
    'wheelfarm_builds_last_hour{outcome="failed"}': "30x60",
    'wheelfarm_advisories{action="rebuild"}': "2x60",
}
FAULTS = [
    (None, {}),
    (None, {"wheelfarm_build_timestamp_seconds": "10000x60"}),
    ("Unreachable", {"up": "0x60"}),
    ("NoMaster", {"wheelfarm_master_up": "0x60", 'wheelfarm_slaves{state="building"}': "0x60"}),
    ("Paused", {"wheelfarm_paused": "1x60"}),
    ("NoSlaves", {'wheelfarm_slaves{state="building"}': "0x60"}),
    ("SlaveSetAside", {'wheelfarm_slaves{state="set-aside"}': "1x60"}),
    ("JobsStranded", {'wheelfarm_stranded_jobs{target="t"}': "2x60"}),
    ("QueueStalled", {"wheelfarm_build_timestamp_seconds": "0x60"}),
    (
        "QueueStalled",
        {
            "wheelfarm_build_timestamp_seconds": "10000x60",
            'wheelfarm_jobs{target="t",state="building"}': "0x60",
        },
    ),
    ("PollStale", {"wheelfarm_poll_timestamp_seconds": "0x60"}),
    ("PollStale", {"wheelfarm_poll_failed": "1x60"}),
    ("NewAdvisories", {'wheelfarm_advisories{action="rebuild"}': "2x50 3x9"}),
    ("DiskLow", {"wheelfarm_disk_free_bytes": "1e9x60"}),
    ("SlaveDiskLow", {'wheelfarm_slave_disk_free_bytes{slave="pi"}': "1e8x60"}),
    ("FailuresJumped", {'wheelfarm_builds_last_hour{outcome="failed"}': "30x50 300x9"}),
]


def promtool(*arguments, given=None):
    program = shutil.which("promtool", path=PROGRAMS) or shutil.which("promtool")
    assert program, "promtool is not on PATH: it is in Debian's prometheus package"
    done = subprocess.run([program, *arguments], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_describe_the_farm_and_hold_all_that_the_rules_use(farm):
    records = Records(farm)
    records.slave("pi-1", vitals={"load": 2.5, "disk_free_mb": 3, "temperature": None})
    records.build("good")
    records.build("bad", diagnosis=MISSING_HEADER)
    records.job("elsewhere", target="trixie-armv7l")
    records.state("poll", {"finished": time.time(), "error": None})
    with farm.database.begin() as connection:
        record_audit(connection, [], [])
    with records.master(), visitor(farm) as visit:
        text = visit("/metrics").text
    samples = {
        (sample.name.removeprefix("wheelfarm_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["master_up",] == samples["slaves", "idle"] == 1
    assert samples["jobs", "queued", "trixie-armv7l"] == samples["stranded_jobs", "trixie-armv7l"] == 1
    assert samples["failed_jobs", "missing-system-package"] == samples["builds_last_hour", "built"] == 1
    assert samples["slave_disk_free_bytes", "pi-1"] == 3 * 2**20
    assert ("slave_temperature_celsius", "pi-1") not in samples
    assert set(re.findall(r"wheelfarm_(\w+)", RULES.read_text())) <= {name for name, *_ in samples}
    promtool("check", "metrics", given=text)


def scenario(alert, changes):
    def labelled(series):
        name, _, labels = series.rstrip("}").partition("{")
        return f'{name}{{job="wheelfarm",{labels}}}'

    firing = [{"labels": f'{{alertname="Wheelfarm{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "5m",
        "input_series": [
            {"series": labelled(key), "values": each} for key, each in (HEALTHY | changes).items()
        ],
        "promql_expr_test": [{"expr": query, "eval_time": "5h", "exp_samples": firing}],
    }


def test_each_fault_fires_its_own_alert_and_no_other(tmp_path):
    assert {alert for alert, _ in FAULTS if alert} == set(
        re.findall(r"alert: Wheelfarm(\w+)", RULES.read_text())
    )
    shutil.copy(RULES, tmp_path)
    tests = [scenario(*fault) for fault in FAULTS]
    file = tmp_path / "tests.json"
    file.write_text(json.dumps({"rule_files": [RULES.name], "evaluation_interval": "5m", "tests": tests}))
    promtool("test", "rules", file)
