# Rules for writing a mnemonic. `means` is what a labeller is told, `question` what a learner is asked, and
# `hypothesis` what an entailment model checks. All text in this file is model-written.
- id: definition
  rule: Define the word using its parts.
  about: meaning
  means: it states what the meaning is, as in X is a Y that
  question: How would a dictionary define this word using only its parts?
  hypothesis: The text gives a definition of a word.
- id: first_person
  rule: Tell it in the first person.
  about: form
  means: the writer uses I, me, my or we of themselves, outside a character's speech
  question: How could this have happened to you, in your own words?
  hypothesis: The writer talks about themselves, using I or my.
- id: animal
  rule: Put an animal in the story.
  about: meaning
  means: an animal or insect figures in it, even as a keyword
  question: Which animal could act out these parts, and what does it do?
  hypothesis: The text is about an animal.
- id: exclamation
  rule: End with an exclamation.
  about: form
  means: its last sentence ends in an exclamation mark
  question: What about these parts would make you shout out?
  hypothesis: The text contains an exclamation.
- id: position
  rule: Say where each part sits.
  about: meaning
  means: it says where a component is in the written character, such as left, top or inside
  question: Where does each part sit in the character, and what does the shape look like?
  hypothesis: The text describes the position of the parts of a written character.
- id: cause_effect
  rule: Explain why it happens.
  about: meaning
  means: it states a reason or result with words like because, so or that is why
  question: Why would these parts lead to this meaning?
  hypothesis: The text explains the cause of something.
- id: food
  rule: Make it about food or drink.
  about: meaning
  means: food, drink, cooking or eating matters to it
  question: What meal, snack or drink could these parts make?
  hypothesis: The text is about food or drink.
- id: question
  rule: Ask a question.
  about: form
  means: it holds a question
  question: What question could you ask that these parts would answer?
  hypothesis: The text contains a question.
- id: history
  rule: Set it in the olden days.
  about: meaning
  means: it is set in the past of samurai, kings, cavemen or a historical event
  question: How might people long ago have used these things?
  hypothesis: The text is about the historical past.
- id: very_short
  rule: Keep it to a few words.
  about: form
  means: about ten words or fewer
  question: How could you say it in six words or fewer?
  hypothesis: The text is only a few words long.
- id: romance
  rule: Make it a love story.
  about: meaning
  means: love, dating, marriage or sex matters to it
  question: Who falls in love here, and how do the parts bring them together?
  hypothesis: The text is about love or romance.
- id: famous_character
  rule: Star a famous person or character.
  about: meaning
  means: a named real person or fictional character appears, Mr. T included
  question: Which famous person or character could star in this story?
  hypothesis: The text mentions a famous person or fictional character by name.
- id: condition
  rule: Start with if or when.
  about: form
  means: it opens with if, when or whenever
  question: What happens if, or when, these parts come together?
  hypothesis: The text says what happens if a condition is met.
- id: sensory
  rule: Add a smell, taste or sound.
  about: meaning
  means: it dwells on a smell, taste, sound or touch
  question: What would you smell, taste, hear or feel in this scene?
  hypothesis: The text describes a smell, taste, sound or texture.
- id: compare_kanji
  rule: Compare it with another kanji.
  about: meaning
  means: it refers to another kanji, or says how to tell this one from another
  question: Which other kanji could you mix this up with, and how do they differ?
  hypothesis: The text compares this kanji with another kanji.
- id: violence
  rule: Add a fight or danger.
  about: meaning
  means: there is fighting, killing, injury or a threat of them
  question: Who gets hurt or is in danger in this scene?
  hypothesis: The text describes violence or danger.
- id: simile
  rule: Say what it is like.
  about: meaning
  means: it makes a comparison with like or as
  question: What is this like, and what could you compare it to?
  hypothesis: The text says that one thing is like another.
- id: second_person
  rule: Make the reader the hero.
  about: form
  means: you act or are acted on, outside a character's speech
  question: What do you do in this scene, told to yourself as you?
  hypothesis: The text addresses the reader as you.
- id: proverb
  rule: Use a proverb or saying.
  about: meaning
  means: it uses or bends a proverb, idiom, catchphrase or well-known line
  question: Which proverb or well-known saying fits these parts?
  hypothesis: The text contains a proverb or a well-known saying.
- id: family
  rule: Make it about a family.
  about: meaning
  means: a parent, child, spouse or other relative appears as such
  question: Which family members could be in this story, and what do they do?
  hypothesis: The text is about family members.
- id: capitals
  rule: Put key words in capitals.
  about: form
  means: at least one ordinary word is written wholly in capitals
  question: Which words would you write in capitals to make them stand out?
  hypothesis: Some words in the text are written in capital letters.
- id: transformation
  rule: Turn one thing into another.
  about: meaning
  means: something becomes or is made into something else
  question: What turns into what in this story?
  hypothesis: The text describes something turning into something else.
- id: dialogue
  rule: Have someone speak in quotes.
  about: form
  means: someone's words are given as direct speech
  question: Who speaks in this scene, and what exactly do they say?
  hypothesis: The text quotes someone speaking.
- id: work_money
  rule: Make it about work or money.
  about: meaning
  means: a job, trade, buying, selling or money matters to it
  question: Who is earning, buying or selling something here?
  hypothesis: The text is about work, business or money.
- id: real_place
  rule: Set it in a real place.
  about: meaning
  means: it names a real country, city or other place
  question: In which real city, country or landmark could this happen?
  hypothesis: The text names a real city, country or landmark.
- id: advice
  rule: Give advice or a warning.
  about: meaning
  means: it tells the reader what to do or avoid in life
  question: What advice or warning would you give about these things?
  hypothesis: The text gives advice or a warning.
- id: personification
  rule: Make an object act alive.
  about: meaning
  means: an object, plant or abstract thing acts, speaks or feels like a person
  question: If one of these things were alive, what would it feel and do?
  hypothesis: An object or natural thing behaves like a person.
- id: numbers
  rule: Count things with numbers.
  about: form
  means: a number of things is counted, or a number matters to it
  question: How many of each thing are there?
  hypothesis: The text mentions specific numbers.
- id: contrast
  rule: Add a twist with but.
  about: form
  means: it turns on but, however, although or yet
  question: What would you expect from these parts, and what happens instead?
  hypothesis: The text contrasts two things or has an unexpected twist.
- id: japanese_word
  rule: Work in a Japanese word.
  about: form
  means: it gives a Japanese word or reading, in any script; a lone kanji for comparison does not count
  question: Which Japanese word or reading could you work into the story?
  hypothesis: The text mentions a Japanese word or reading.
- id: aside
  rule: Add a side note in brackets.
  about: form
  means: it has a remark in brackets
  question: What side remark could you slip into the story in brackets?
  hypothesis: The text contains a remark in parentheses.
- id: religion_myth
  rule: Bring in gods or myths.
  about: meaning
  means: a god, religion, ghost, demon, magic or myth figures in it
  question: Which god, spirit or legend could explain these parts?
  hypothesis: The text is about religion or mythology.
- id: sequence
  rule: Tell it step by step.
  about: meaning
  means: three or more events are told in order
  question: What happens first, what next, and what last?
  hypothesis: The text lists steps in order.
- id: feelings
  rule: Show a strong feeling.
  about: meaning
  means: someone strongly feels fear, anger, joy, grief or the like
  question: How does the person in this scene feel?
  hypothesis: The text describes a person's emotions.
- id: purpose
  rule: Say what it is used for.
  about: meaning
  means: it says what a thing is for, or that something is done in order to get something
  question: What are these things used for?
  hypothesis: The text says what something is used for.
- id: long_tale
  rule: Tell a long, detailed tale.
  about: form
  means: about 45 words or more
  question: What is the whole tale, with a beginning, a middle and an end?
  hypothesis: The text is a long story of several sentences.
- id: pun
  rule: Make a pun or joke.
  about: meaning
  means: it turns on wordplay or is told as a joke
  question: What pun or play on words do these parts suggest?
  hypothesis: The text contains a pun or a joke.
- id: general_truth
  rule: State an everyday fact.
  about: meaning
  means: it states common knowledge that is true of the real world
  question: What is always or usually true of these things?
  hypothesis: The text states a general fact about the world.
- id: imagine
  rule: Ask the reader to picture it.
  about: form
  means: it tells the reader to imagine, picture or think of something
  question: What scene would you tell someone to picture?
  hypothesis: The text tells the reader to imagine or picture something.
- id: one_sentence
  rule: Fit it into one sentence.
  about: form
  means: the whole story is a single sentence
  question: How could one sentence hold all of it?
  hypothesis: The text is a single sentence.
- id: casual
  rule: Write in a chatty voice.
  about: form
  means: slang, swearing, interjections or smileys
  question: How would you tell it to a friend?
  hypothesis: The text is chatty and uses slang.
- id: props
  rule: Have someone handle the parts.
  about: meaning
  means: someone holds, carries, throws or uses a keyword as a physical object
  question: Who could pick these parts up, and what would they do with them?
  hypothesis: Someone handles an object.
- id: role
  rule: Cast someone known by their role.
  about: meaning
  means: a main character has no name but a trade or rank, such as a farmer or a king
  question: Whose job or rank would bring them to these parts?
  hypothesis: The text is about a person with a job or rank.
- id: absurd
  rule: Treat the absurd as normal.
  about: meaning
  means: something impossible or bizarre is told with a straight face
  question: What impossible thing could these parts do on an ordinary day?
  hypothesis: The text describes something absurd.
- id: past_tense
  rule: Tell it in the past tense.
  about: form
  means: it is mainly told as something that already happened
  question: What once happened to these parts?
  hypothesis: The text tells of something that happened in the past.
- id: meaning_first
  rule: Open with the meaning.
  about: form
  means: the meaning's word is among its first four words
  question: If the story began with the meaning, how would it go on?
  hypothesis: The text opens by naming its topic.
- id: meaning_last
  rule: Save the meaning for the end.
  about: form
  means: the meaning's word first appears among its last four words
  question: How could the parts lead up to the meaning?
  hypothesis: The text ends with its conclusion.
