"""python -m labelling STEP [-p NAME VALUE ...]. The first four steps need a chat model as `lm2`."""

import argparse
import json

from kmem.backends import catalogue
from kmem.backends.chat import Chat
from kmem.backends.machine import Machine
from kmem.run import folder, settings
from labelling import page, reading, recording, training

parser = argparse.ArgumentParser("python -m labelling", description=__doc__)
parser.add_argument("step", choices=["record", "discover", "label", "second-reading", "train", "entailment", "page"])
parser.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
args = parser.parse_args()
p = settings.resolve(dict(args.p))
machine = Machine.from_params(p)
stories = reading.stories(machine)

if args.step == "record":
    recording.record(p, machine, folder.of_run(p).path)
elif args.step == "discover":
    proposed = reading.discover(Chat.from_params(p, machine), stories[stories.split == "train"], sittings=3)
    (training.ANSWERS / "proposed.json").write_text(json.dumps(proposed, indent=1))
elif args.step == "label":
    reading.label(Chat.from_params(p, machine), stories).to_csv(catalogue.LABELS, index=False)
elif args.step == "second-reading":  # give it another cache_dir, or the first reading's replies are reused
    again = reading.label(Chat.from_params(p, machine), stories[stories.split == "validation"])
    again.to_csv(training.ANSWERS / "second_reading.csv", index=False)
elif args.step == "train":
    training.train(machine, stories)
elif args.step == "entailment":
    training.entailment(machine, p.checker, stories)
else:
    page.write()
