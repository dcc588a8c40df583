"""`kmem suggest` and `kmem deck`."""

import logging
import sys
from argparse import Namespace

from kmem.backends.chat import Chat
from kmem.corpus import glyphs
from kmem.corpus.reading import read_stories
from kmem.run import models, settings
from kmem.support.errors import KmemError
from kmem.tutor import cards, kept, naming, suggestions
from kmem.tutor.naming import Unnamed
from kmem.tutor.suggestions import Tutor

HOW = {"meaning": "--meaning WORD", "keywords": "--keywords 'A; B'"}


def _tutor(args: Namespace) -> Tutor:
    logging.basicConfig(format="%(message)s")
    folder = models.find(args.run, "EM+")
    own = read_stories(args.stories) if args.stories else suggestions.NO_STORIES
    names = {part.strip(): name.strip() for part, _, name in (pair.partition("=") for pair in args.name)}
    if not all(names.values()):
        raise KmemError("--name takes a component and its name, as in --name 氵=water.")
    model = models.load(folder)
    sample = ", fitted on the model-written sample" if model.p.corpus == "sample" else ""
    print(f"Model: {folder.parent}{sample}")
    writer = None
    if args.writer:
        name, url = args.writer
        writer = Chat.from_params(settings.resolve({"lm2": name, "lm2_url": url}), model.lm1.machine)
    return Tutor(model, own, model.named(args.like), names, writer)


def suggest(args: Namespace) -> None:
    teacher = _tutor(args)
    given = {"meaning": args.meaning, "keywords": args.keywords}
    while True:
        try:
            about = teacher.describe(args.kanji, given["meaning"], naming.split(given["keywords"]))
            break
        except Unnamed as error:
            if not sys.stdin.isatty():
                options = [HOW.get(part, f"--name {part}=NAME") for part in error.parts]
                raise KmemError(f"{error} Add {' '.join(options)}") from None
            print(error)
            for part in error.parts:
                answers = given if part in given else teacher.names
                answers[part] = input(f"  {part}: ").strip()
    print(f"\n{about.kanji[0]}  {about.meaning[0]}: {' + '.join(about.keywords[0])}")
    if about.kanji[0] not in teacher.model.book.index and not given["keywords"]:
        print(glyphs.CREDIT)
    for n, row in enumerate(kept.offer(kept.file(), teacher.suggest(about, seed=args.seed))):
        rules = " ".join(f"({teacher.model.texts.index(rule) + 1}) {rule}" for rule in row.rules)
        print(f"\n{n + 1}. {row.story}\n   Asked for: {rules}")
    print("\nThese stories are model-written.")


def deck(args: Namespace) -> None:
    from kmem.output import figures
    from kmem.tutor import picture
    from kmem.tutor.deck import check_replaceable, write_deck

    if args.output.suffix != ".apkg":
        raise KmemError("The deck's name must end in .apkg.")
    saved = kept.file(args.kept)
    if args.kept and not saved.is_file():
        raise KmemError(f"There is no file of kept stories named {saved}.")
    kept.read(saved)  # like the checks below, before the wait for the model
    png = args.output.with_suffix(".style.png")
    check_replaceable(args.output)
    picture.check_replaceable(png)
    teacher = _tutor(args)
    try:
        notes = cards.for_deck(teacher, saved, args.add)
    except Unnamed as error:
        raise KmemError(f"{error} Give each, and a kanji's own meaning too, as --name PART=NAME.") from None
    write_deck(notes, args.output)
    picture.write(figures.png(figures.leanings(teacher.style.table)), png)
    print(teacher.style.summary)
    for row in teacher.style.table.itertuples():
        chances = f"You {row.you:.0%} ({row.low:.0%} to {row.high:.0%}), others {row.population:.0%}"
        print(f"{row.Index + 1:3}. {row.rule}  {chances}")
        if row.your_example:
            print(f"     {row.your_example}")
    kinds = ", ".join(f"{count:,} {source}" for source, count in notes.source.value_counts().items())
    print(f"Style picture: {png}\nDeck: {args.output} ({kinds})")
