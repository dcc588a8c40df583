"""`kmem suggest` and `kmem deck`. Both work without a fitted model, and import torch only for what needs it."""

import logging
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from kmem.corpus import glyphs, koohii
from kmem.corpus.reading import read_stories
from kmem.params import project
from kmem.run import settings
from kmem.support.errors import KmemError
from kmem.tutor import adding, cards, kept, naming, people, picture
from kmem.tutor.deck import check_replaceable, write_deck
from kmem.tutor.kept import Card
from kmem.tutor.naming import Names, Unnamed

if TYPE_CHECKING:
    from kmem.tutor.suggestions import Tutor

HOW = {"meaning": "--meaning WORD", "keywords": "--keywords 'A; B'"}
NO_MODEL = "A style picture and model-written stories need a fitted model: `./run_all.sh` or `kmem run` makes one."


def _learner(args: Namespace) -> tuple[Names, pd.DataFrame, "Tutor | None"]:
    """The learner's stories and words, other people's stories, and a tutor if there is a model."""
    logging.basicConfig(format="%(message)s")
    own = read_stories(args.stories) if args.stories else naming.NO_STORIES
    if args.stories and own.learner.nunique() > 1:
        raise KmemError(f"{args.stories} has stories by {own.learner.nunique()} learners. Give yours alone.")
    given = {part.strip(): name.strip() for part, _, name in (pair.partition("=") for pair in args.name)}
    if not all(given.values()):
        raise KmemError("--name takes a component and its name, as in --name 氵=water.")
    others = people.read(own)
    if not args.run and not any(project().glob("runs/**/model/model.json")):
        print(NO_MODEL)
        return Names(people.book(others), own, given), others, None

    from kmem.backends.chat import Chat
    from kmem.run import models
    from kmem.tutor.suggestions import Tutor

    folder = models.find(args.run, "EM+")
    model = models.load(folder)
    sample = ", fitted on the model-written sample" if model.p.corpus == "sample" else ""
    print(f"Model: {args.run or folder.parent}{sample}")
    writer = None
    if args.writer:
        name, url = args.writer
        writer = Chat.from_params(settings.resolve({"lm2": name, "lm2_url": url}), model.lm1.machine)
    teacher = Tutor(model, own, model.named(args.like), given, writer, others)
    return teacher.naming, others, teacher


def _show(offers: list[Card]) -> None:
    for card in offers:
        print(f"\n{card.kanji}  {card.meaning}  {' + '.join(card.keywords)}".rstrip())
        credit = f"By {card.author}, {koohii.author_url(card.author)}" if card.author else "Model-written"
        print(f"   {card.story}\n   {credit}")
    if any(card.author for card in offers):
        print(f"\n{koohii.CREDIT}")


def _describe(args: Namespace, names: Names) -> pd.DataFrame:
    """The kanji's meaning and keywords. At a terminal, any that is missing is asked for."""
    given = {"meaning": args.meaning, "keywords": args.keywords}
    while True:
        try:
            return names.describe(args.kanji, given["meaning"], naming.split(given["keywords"]))
        except Unnamed as error:
            if not sys.stdin.isatty():
                options = [HOW.get(part, f"--name {part}=NAME") for part in error.parts]
                raise KmemError(f"{error} Add {' '.join(options)}") from None
            print(error)
            for part in error.parts:
                answers = given if part in given else names.given
                answers[part] = input(f"  {part}: ").strip()


def suggest(args: Namespace) -> None:
    names, others, teacher = _learner(args)
    starred = people.most_starred(others, [args.kanji], 3)
    if starred.empty and not teacher:
        raise KmemError(f"There is no one's story to offer for {args.kanji}, and no model to write one.")
    _show(kept.offer(kept.file(), starred))
    if not teacher:
        return
    try:
        about = _describe(args, names)
        written = teacher.suggest(about, seed=args.seed)
    except KmemError as error:
        if starred.empty:
            raise
        print(f"\nNo model-written stories: {error}")
        return
    print(f"\n{about.kanji[0]}  {about.meaning[0]}: {' + '.join(about.keywords[0])}")
    if not names.listed(about.kanji[0]) and not args.keywords:
        print(glyphs.CREDIT)
    for n, row in enumerate(kept.offer(kept.file(), written)):
        rules = " ".join(f"({teacher.model.texts.index(rule) + 1}) {rule}" for rule in row.rules)
        print(f"\n{n + 1}. {row.story}\n   Asked for: {rules}")
    print("\nThe numbered stories are model-written.")


def _style(teacher: "Tutor", png: Path) -> None:
    from kmem.output import figures

    picture.write(figures.png(figures.leanings(teacher.style.table)), png)
    print(teacher.style.summary)
    for row in teacher.style.table.itertuples():
        chances = f"You {row.you:.0%} ({row.low:.0%} to {row.high:.0%}), others {row.population:.0%}"
        print(f"{row.Index + 1:3}. {row.rule}  {chances}")
        if row.your_example:
            print(f"     {row.your_example}")
    print(f"Style picture: {png}")


def deck(args: Namespace) -> None:
    if args.output.suffix != ".apkg":
        raise KmemError("The deck's name must end in .apkg.")
    if args.next < 0:
        raise KmemError("--next takes a number of kanji, as in --next 20.")
    saved = kept.file(args.kept)
    if args.kept and not saved.is_file():
        raise KmemError(f"There is no file of kept stories named {saved}.")
    taken = set(kept.read(saved).cards)  # like the checks below, before the wait for a model
    png = args.output.with_suffix(".style.png")
    check_replaceable(args.output)
    picture.check_replaceable(png)
    names, others, teacher = _learner(args)
    taken.update(names.own.kanji)

    book = people.book(others)
    wanted = adding.named(args.add, book)
    if already := [kanji for kanji in wanted if kanji in taken]:
        print(f"You have a story already for {' '.join(already)}.")
    if args.next:
        wanted += adding.following(names.own, book, taken, args.next)
    wanted = [kanji for kanji in dict.fromkeys(wanted) if kanji not in taken]
    write = teacher.for_card if teacher else None
    if wanted and teacher and teacher.model.p.corpus == "sample" and not (args.run or args.writer):
        print("It writes no card unless you name it with --run. `./run_all.sh` or `kmem run` fits a real one.")
        write = None
    new = adding.new_cards(wanted, names, others, saved, write)

    notes = cards.for_deck(names, saved, new)
    write_deck(notes, args.output)
    _show(new)
    kinds = ", ".join(f"{count:,} {source}" for source, count in notes.source.value_counts().items())
    print(f"Deck: {args.output} ({kinds})")
    if teacher:
        _style(teacher, png)
