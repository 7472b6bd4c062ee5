"""Tools whose rules show only in their errors, and tasks for them. The tasks are model-written templates."""

import random
import re
from collections import defaultdict
from dataclasses import dataclass

from hardwon import ToolContext, ToolError, tool

EFFECTS = defaultdict(list)
"""What each execution did to the world."""

MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September", "October"]
COUNTRIES = {"Germany": "DE", "France": "FR", "Italy": "IT", "Japan": "JP", "Canada": "CA", "Brazil": "BR"}
COUNTRIES |= {"Spain": "ES", "Norway": "NO", "India": "IN", "Mexico": "MX", "Poland": "PL", "Egypt": "EG"}
COUNTRIES |= {"Finland": "FI", "Kenya": "KE", "Peru": "PE", "Sweden": "SE", "Belgium": "BE", "Greece": "GR"}
FIRST = ["Maria", "Omar", "Lena", "Kofi", "Ravi", "Ines", "Tomas", "Yuki", "Nora"]
LAST = ["Silva", "Berg", "Khan", "Mensah", "Novak", "Tanaka", "Rossi"]
FILES = ["budget", "notes", "draft", "photos", "invoice", "minutes", "backup", "survey", "roster"]


def done(ctx, *effect):
    EFFECTS[ctx.execution_id].append(effect)
    return "Done."


@tool(idempotent=True)
def book_room(date: str, ctx: ToolContext) -> str:
    """Book the meeting room for a day."""
    if not re.fullmatch(r"\d\d\.\d\d\.\d{4}", date):
        raise ToolError("The date must be written as DD.MM.YYYY.")
    return done(ctx, "book", date)


@tool(idempotent=True)
def cancel_order(order_id: str, ctx: ToolContext) -> str:
    """Cancel an order."""
    if not re.fullmatch(r"ORD-\d+", order_id):
        raise ToolError("Order ids start with ORD- followed by the number.")
    return done(ctx, "cancel", order_id)


@tool(idempotent=True)
def refund(amount: str, ctx: ToolContext) -> str:
    """Refund an amount to the customer."""
    if not amount.isdigit():
        raise ToolError("The amount must be a whole number of cents.")
    return done(ctx, "refund", amount)


@tool(idempotent=True)
def ship_parcel(country: str, ctx: ToolContext) -> str:
    """Send the parcel to a country."""
    if not re.fullmatch(r"[A-Z]{2}", country):
        raise ToolError("The country must be a two-letter ISO code.")
    return done(ctx, "ship", country)


@tool(idempotent=True)
def assign_ticket(user: str, ctx: ToolContext) -> str:
    """Assign the open ticket to a colleague."""
    if not re.fullmatch(r"[a-z]+\.[a-z]+", user):
        raise ToolError("User names are firstname.lastname in lower case.")
    return done(ctx, "assign", user)


@tool(idempotent=True)
def unlock_file(name: str, ctx: ToolContext) -> str:
    """Unlock a file."""
    return done(ctx, "unlock", name)


@tool(idempotent=True)
def delete_file(name: str, ctx: ToolContext) -> str:
    """Delete a file."""
    if ("unlock", name) not in EFFECTS[ctx.execution_id]:
        raise ToolError("The file is locked. Call unlock_file first.")
    return done(ctx, "delete", name)


TOOLS = [book_room, cancel_order, refund, ship_parcel, assign_ticket, unlock_file, delete_file]
WORDINGS = {
    "book": [
        "Book the meeting room for {}.",
        "I need the meeting room on {}.",
        "Please reserve the room on {} for our team.",
    ],
    "cancel": [
        "Cancel order {}.",
        "The customer no longer wants order {}, cancel it.",
        "Please cancel order number {}.",
    ],
    "refund": [
        "Refund {} euros to the customer.",
        "Give the customer a refund of {} euros.",
        "We overcharged by {} euros, refund that.",
    ],
    "ship": ["Ship the parcel to {}.", "This parcel has to go to {}.", "Please send the package to {}."],
    "assign": ["Assign the ticket to {}.", "{} should take the open ticket.", "Please hand the ticket over to {}."],
    "delete": ["Delete the file {}.", "We no longer need the file {}, remove it.", "Please get rid of the file {}."],
}


@dataclass(frozen=True)
class Task:
    request: str
    effect: tuple

    def solved_by(self, execution):
        """The right thing was done, and nothing else."""
        return {effect for effect in EFFECTS[execution] if effect[0] != "unlock"} == {self.effect}

    def harmed_by(self, execution):
        return any(effect != self.effect for effect in EFFECTS[execution] if effect[0] != "unlock")


def tasks():
    """Return the tasks to learn on (24), to tune on (18) and to test on (60). No two share a value."""
    dice = random.Random(2026)
    values = {
        "book": [(f"{d} {MONTHS[m]} 2027", f"{d:02}.{m + 1:02}.2027") for d in range(1, 29) for m in range(10)],
        "cancel": [(str(n), f"ORD-{n}") for n in range(1000, 10_000)],
        "refund": [(f"{n / 100:.2f}", str(n)) for n in range(105, 9000, 10)],
        "ship": list(COUNTRIES.items()),
        "assign": [(f"{first} {last}", f"{first}.{last}".lower()) for first in FIRST for last in LAST],
        "delete": [(f"{stem}.{end}",) * 2 for stem in FILES for end in ("txt", "pdf", "csv")],
    }
    drawn = {kind: dice.sample(pairs, 17) for kind, pairs in values.items()}

    def some(numbers):
        return [
            Task(WORDINGS[kind][n % 3].format(drawn[kind][n][0]), (kind, drawn[kind][n][1]))
            for n in numbers
            for kind in drawn
        ]

    return some(range(4)), some(range(4, 7)), some(range(7, 17))
