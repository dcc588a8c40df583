# The paper's numbers (Lee, Scarlatos and Lan, arXiv 2507.05137), on its own corpus and models.
splits:  # Table 1: learners, stories
  train: [323, 8991]
  validation: [40, 1164]
  test: [40, 1156]
scores:  # Tables 2 and 4, and Section 5.1
  ZS LM1: {bertscore_p: -0.119, bertscore_r: -0.048, bertscore_f1: -0.084, rouge1: 0.135, rouge2: 0.017, rougeL: 0.093, length_ratio: 4.395}
  ZS LM2: {bertscore_p: -0.275, bertscore_r: -0.081, bertscore_f1: -0.180, rouge1: 0.083, rouge2: 0.012, rougeL: 0.061, length_ratio: 10.08}
  SFT: {bertscore_p: 0.212, bertscore_r: 0.005, bertscore_f1: 0.105, rouge1: 0.249, rouge2: 0.047, rougeL: 0.181, length_ratio: 0.509, luar_crud: 0.482, luar_mud: 0.441}
  EM: {bertscore_p: 0.240, bertscore_r: 0.009, bertscore_f1: 0.121, rouge1: 0.251, rouge2: 0.048, rougeL: 0.183, length_ratio: 0.421, luar_crud: 0.487, luar_mud: 0.447, win_rate: 0.581, compliance: 0.6058}
  ICL: {bertscore_p: 0.192, bertscore_r: 0.066, bertscore_f1: 0.128, rouge1: 0.259, rouge2: 0.051, rougeL: 0.187, length_ratio: 0.699, luar_crud: 0.518, luar_mud: 0.478, win_rate: 0.622}
  K=5: {luar_crud: 0.479, luar_mud: 0.441, win_rate: 0.511}
  K=15: {luar_crud: 0.479, luar_mud: 0.440, win_rate: 0.569}
  Random: {luar_crud: 0.479, luar_mud: 0.439, win_rate: 0.548}
  h only: {luar_crud: 0.485, luar_mud: 0.443, win_rate: 0.605}
  g only: {luar_crud: 0.487, luar_mud: 0.446, win_rate: 0.577}
clusters:  # Table 7: each cluster's size and its mean for each of the paper's ten rules
  h:
    - [80, [-2.343, -1.733, -1.691, -2.340, -2.513, -2.533, -0.340, -1.897, -1.393, -0.494]]
    - [171, [-0.251, -0.896, 1.140, -0.232, -0.728, 0.393, 0.519, 0.404, 0.142, 0.116]]
    - [72, [-1.826, -4.195, -0.135, -1.780, -2.794, -0.757, -2.918, -0.928, -1.684, -3.404]]
  g:
    - [193, [-0.128, -3.056, -1.237, -0.544, -0.519, -1.214, -2.037, -1.256, -0.970, -2.665]]
    - [271, [-0.344, 0.371, -1.639, -1.201, -1.198, -2.113, -1.373, -1.204, -0.875, -1.032]]
    - [369, [0.583, 0.613, -0.862, 0.155, 0.652, -0.621, -0.937, -0.579, 0.211, -0.354]]
    - [178, [-1.921, -2.618, -4.361, -2.312, -2.174, -3.861, -4.119, -3.141, -1.778, -2.877]]
