"""The `trafficfsl` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import importlib
import signal
import sys
from typing import Any

import click

from trafficfsl import __version__
from trafficfsl.cli.printing import error, prepare_streams, show_messages
from trafficfsl.errors import TrafficError, UsageError, WriteError, suggest

# In the order of the help, each with its module.
COMMANDS = {
    "extract": "extract",
    "import": "import_",
    "export": "export",
    "hosts": "hosts",
    **dict.fromkeys(("fit", "enroll", "merge", "forget", "rename", "upgrade"), "models"),
    "predict": "predict",
    "watch": "watch",
    "feedback": "models",
    "discover": "discover",
    "adapt": "models",
    "evaluate": "evaluate",
    "inspect": "inspect",
    "methods": "models",
    "demo": "demo",
}
INTERRUPTED = 130


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            ctx.fail(f"There is no command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        module = importlib.import_module(f"trafficfsl.cli.{COMMANDS[cmd_name]}")
        # A module of one command calls it so.
        command: click.Command = getattr(module, "command", None) or getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with show_messages():
                return super().invoke(ctx)
        except BrokenPipeError:  # the reader has had enough, as `head` does
            ctx.exit(1)
        except (TrafficError, OSError, MemoryError, UnicodeError) as failure:
            error(str(failure) or "Out of memory.")
            ctx.exit(2 if isinstance(failure, UsageError) else 1)
        except KeyboardInterrupt:
            error("Interrupted.")
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def commands() -> None:
    """Turn packet captures into flow features, and recognise applications from a few flows.

    \b
    Example:
      trafficfsl extract pcaps/ flows.parquet
      trafficfsl fit flows.parquet -o model.safetensors
      trafficfsl predict model.safetensors new.pcap
    """


def main() -> None:
    gc.set_threshold(100_000)  # hunting for cycles would take a tenth of a short run
    # A scheduler's polite stop should tidy up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prepare_streams()
    atexit.register(gc.freeze)  # or the last collection would walk every object that was imported
    try:
        try:
            commands(prog_name="trafficfsl")
        finally:
            sys.stdout.flush()  # now, since at exit a failure would be a traceback
    except BrokenPipeError:
        sys.exit(1)
    except WriteError as failure:
        error(str(failure))
        sys.exit(1)
