"""The old form of a command's outcome."""

from hlo_lab.report.blocks import Code, Data
from hlo_lab.tools import commands
from hlo_lab.tools.commands import add_values as add_values
from hlo_lab.tools.commands import source_of as source_of


def Outcome(text, data, remarks="", has_findings=False):
    return commands.Outcome([Code(text), Data(data)], has_findings, remarks)


def load_module(arguments):
    return commands.load_module(arguments).ir
