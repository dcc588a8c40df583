# The labeller was also asked about these. Each is in under 2% of the stories, so the catalogue leaves it out.
- id: equation
  rule: Write it as a sum.
  means: parts are joined by signs such as + or =, or by the words plus or equals
- id: rhyme
  rule: Make it rhyme.
  means: it rhymes on purpose
- id: exaggeration
  rule: Exaggerate it wildly.
  means: a size, amount or feat is wildly overstated
