"""The table of commands: where each lives, and its line in `wheelfarm --help`."""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    summary: str


SECTIONS = {
    "Get wheels": {
        "build": Entry("build", "Build releases, and wait for them."),
        "add": Entry("build", "Queue releases."),
        "watch": Entry("watch", "Follow projects, or the whole upstream."),
        "unwatch": Entry("watch", "Stop following projects."),
        "poll": Entry("watch", "Look for new releases now."),
        "import": Entry("import_wheels", "Publish wheels that were built elsewhere."),
    },
    "Run the farm": {
        "up": Entry("run", "Run a whole farm in the foreground."),
        "master": Entry("run", "Run the master alone."),
        "web": Entry("web", "Run the index and the web pages alone."),
        "export": Entry("export", "Write the index as static files."),
        "enroll": Entry("slaves", "Write a new slave's config, with its key."),
        "revoke": Entry("slaves", "Withdraw a slave's key."),
        "drain": Entry("slaves", "Let a slave finish its jobs and go idle."),
        "resume": Entry("slaves", "Give a slave jobs again."),
    },
    "Look": {
        "status": Entry("status", "Show the queue and the slaves."),
        "show": Entry("show", "Show a project's jobs and wheels."),
        "log": Entry("log", "Print a build's log."),
        "monitor": Entry("monitor", "Watch the farm live."),
        "diagnose": Entry("diagnose", "Find the cause in any pip build log."),
        "history": Entry("history", "List what operators have done."),
    },
    "Decide": {
        "requeue": Entry("requeue", "Build releases again."),
        "cancel": Entry("decisions", "End queued and running jobs."),
        "skip": Entry("decisions", "Stop building a project or some releases."),
        "unskip": Entry("decisions", "Undo a skip."),
        "yank": Entry("decisions", "Mark releases as yanked on the index."),
        "unyank": Entry("decisions", "Undo a yank."),
        "remove": Entry("decisions", "Withdraw published wheels."),
    },
    "Maintain": {
        "doctor": Entry("doctor", "Check this machine's set-up."),
        "check": Entry("check", "Compare the store, the database and the export."),
        "prune": Entry("prune", "Delete old failed logs and unreferenced files."),
        "completion": Entry("completion", "Print a shell's completion script."),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
