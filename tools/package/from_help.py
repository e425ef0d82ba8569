"""Writes tally's man pages and bash completion from its --help, so that they cannot drift.

    from_help.py TALLY SHARE_FOLDER
"""
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

USAGE = re.compile(r"^(?:Usage:| {6}) (tally .*)\n", re.MULTILINE)
GROUP = re.compile(r"\n(.*):\n((?:  -.*\n)+)")
# One space comes before an option's argument, and more before its text unless the two are long.
OPTION = re.compile(r"  ((?:-\w, )?--[a-z-]+)(?: ?(\S*[A-Z]\S*))? +(.*)")
CHOICES = re.compile(r"(?:[\w-]+(?: \(default\))?, )+[\w-]+ or [\w-]+")

EXIT_STATUS = {
    "0": "All went well, and every guest stopped cleanly.",
    "1": "A guest failed.",
    "2": "Bad usage or input.",
    "3": "The hypervisor or the machine failed, or the output could not be written.",
    "4": "A comparison found a change above a limit of --fail-above.",
    "124": "The time-out came.",
}
ENVIRONMENT = {
    "TALLY_PORT": "The running machine to use when no TARGET is given.",
    "TALLY_EVENT_TABLES": "A copy of Linux's tools/perf/pmu-events/arch/x86, to use in place of "
                          "the installed or downloaded tables of events.",
    "TALLY_KEY": "The key for a udp: port, or the name of a file that holds it.",
    "TALLY_CACHE": "Where the lab keeps what it downloads and builds (~/.cache/tallyvisor).",
    "TALLY_MIRROR": "The Debian mirror that the lab downloads from (the one in apt's settings).",
}


@dataclass
class Option:
    forms: list[str]
    argument: str
    text: str


@dataclass
class Help:
    name: str
    purpose: str
    usage: list[str]
    description: str
    groups: dict[str, list[Option]]

    @property
    def options(self) -> list[Option]:
        return [option for group in self.groups.values() for option in group]


def ask(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def read_help(name: str, purpose: str, text: str) -> Help:
    groups = {title: [Option(forms.split(", "), argument, meaning)
                      for forms, argument, meaning in OPTION.findall(lines)]
              for title, lines in GROUP.findall(text)}
    return Help(name, purpose, USAGE.findall(text), USAGE.sub("", GROUP.sub("", text)), groups)


def roff(text: str) -> str:
    escaped = text.strip().replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", escaped, flags=re.MULTILINE).replace("\n\n", "\n.PP\n")


def entry(bold: str, text: str, italic: str = "") -> str:
    space = "" if italic.startswith("[=") else " "
    tail = rf"{space}\fI{roff(italic)}\fR" if italic else ""
    return f".TP\n\\fB{roff(bold)}\\fR{tail}\n{roff(text)}"


def entries(table: dict[str, str]) -> list[str]:
    return [entry(*pair) for pair in table.items()]


def page(name: str, version: str, command: Help, body: list[str]) -> str:
    return "\n".join([
        f'.TH {roff(name.upper())} 1 "" "{version}" "Tallyvisor Manual"', ".nh", ".ad l",
        ".SH NAME", roff(f"{name} - {command.purpose}"),
        ".SH SYNOPSIS", "\n.br\n".join(map(roff, command.usage)),
        ".SH DESCRIPTION", roff(command.description), *body,
        ".PP", "The manual is in share/doc/tallyvisor, under the same prefix as this page.", ""])


def command_sections(command: Help) -> list[str]:
    lines = [".SH OPTIONS"]
    for title, options in command.groups.items():
        lines.append(f".SS {roff(title)}")
        lines += [entry(", ".join(each.forms), each.text, each.argument) for each in options]
    return [*lines, ".SH SEE ALSO", ".BR tally (1)"]


def overview_sections(commands: list[Help]) -> list[str]:
    return [".SH COMMANDS", *entries({each.name: each.purpose for each in commands}),
            ".SH EXIT STATUS", *entries(EXIT_STATUS), ".SH ENVIRONMENT", *entries(ENVIRONMENT),
            ".SH SEE ALSO", ",\n".join(f".BR tally\\-{each.name} (1)" for each in commands)]


def offer(option: Option) -> str:
    """What completes an option's value."""
    if CHOICES.fullmatch(option.text):
        return "words='" + re.sub(r" \(default\)|,| or\b", "", option.text) + "'"
    if option.argument == "FOLDER":
        return "compopt -o dirnames"
    return "compopt -o default" if option.argument in ("FILE", "PATH", "PORT") else ":"


def completion_cases(command: Help) -> str:
    forms = [option.forms[-1] for option in command.options] + ["--help"]
    verbs = re.findall(rf"^tally {command.name} \[?([a-z|]+) ", "\n".join(command.usage), re.M)
    lines = [f"{' | '.join(f'{command.name}:{form}' for form in each.forms)}) {offer(each)} ;;"
             for each in command.options if each.argument and not each.argument.startswith("[=")]
    lines.append(f"{command.name}:*) options='{' '.join(forms)}'"
                 f" verbs='{' '.join(verbs).replace('|', ' ')}' ;;")
    return "".join(f"    {line}\n" for line in lines)


def completion(commands: list[Help]) -> str:
    template = Path(__file__).with_name("completion.in").read_text()
    return (template.replace("@COMMANDS@", " ".join(command.name for command in commands))
            .replace("@CASES@\n", "".join(map(completion_cases, commands))))


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(tally: str, share: Path) -> None:
    version, overview = ask(tally, "--version").strip(), ask(tally, "--help")
    commands = [read_help(name, purpose, ask(tally, name, "--help"))
                for name, purpose in re.findall(r"^  (\w+) +(.*)", overview, re.MULTILINE)]
    whole = read_help("tally", "measure guests under the Tallyvisor hypervisor",
                      re.sub(r"(\n  \w.*)+\n", "", overview))
    write(share / "man/man1/tally.1", page("tally", version, whole, overview_sections(commands)))
    for command in commands:
        name = f"tally-{command.name}"
        write(share / f"man/man1/{name}.1", page(name, version, command, command_sections(command)))
    write(share / "bash-completion/completions/tally", completion(commands))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
