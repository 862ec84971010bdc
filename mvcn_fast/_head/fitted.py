"""Written by benchmarks/fit_estimates.py. Run that, and do not edit this."""

from mvcn_fast._head.forecast import Models

ACCURACY: Models = {
    "large head": (
        (
            1.7153,
            {
                "surer stand-ins lost": (-1.8967, -0.1728, 0.5183),
                "stand-ins' margin": (0.3738, -4.7328, 0.525),
                "moved images lost": (0.5673, 0.4908, 1.9308),
                "moved images lost to others": (-0.6225, -0.6145, 1.8434),
                "likeness between classes": (0.4943, -0.3094, 0.9283),
                "new classes": (-0.047, -1.3863, 4.1589),
            },
        ),
        (
            0.204,
            {
                "likeness between classes": (0.2464, 0.0, 0.6188),
                "old classes": (-0.0185, 5.2983, 6.9078),
                "new classes": (0.0122, 0.0, 2.7726),
                "few new classes": (0.2871, 0.0625, 1.0),
                "few images": (-0.0245, 0.1, 0.5),
            },
        ),
    ),
    "large head, one image": (
        (
            -0.7346,
            {
                "other new classes' lead": (0.3533, -2.1553, 1.6025),
                "aligned images lost to others": (-0.557, -0.7854, 2.3562),
                "likeness of old rows": (2.941, 0.0649, 0.3289),
                "old head's confidence": (-0.7306, -0.4917, 1.4967),
                "old head's peak": (1.0545, 0.3451, 3.1882),
                "new classes": (-0.073, -1.3863, 4.1589),
            },
        ),
        (
            -0.1425,
            {
                "likeness between classes": (-0.5456, 0.0, 0.6537),
                "old classes": (0.0804, 5.2983, 6.9078),
                "new classes": (0.0934, 0.0, 2.7726),
                "few new classes": (0.0781, 0.0625, 1.0),
            },
        ),
    ),
    "old rows trained": (
        (
            -0.1957,
            {
                "held-out hits": (0.6226, -0.1784, 2.1539),
                "other new classes' lead": (0.0991, -2.1751, 4.1199),
                "moved images lost": (0.4959, -0.1077, 2.1303),
                "moved images lost to others": (-0.2926, -0.7854, 2.3562),
                "ignored mean": (0.0641, -1.9587, 1.8762),
                "new classes": (0.0348, -0.8047, 2.4142),
            },
        ),
        (
            0.2846,
            {
                "likeness between classes": (-0.0146, -0.0573, 0.834),
                "old classes": (-0.0027, 0.6931, 6.9078),
                "new classes": (-0.0146, 0.0, 1.6094),
                "few new classes": (-0.0185, 0.2, 1.0),
            },
        ),
    ),
    "old rows trained, one image": (
        (
            0.1432,
            {
                "stand-ins' spread": (-0.25, -0.772, 2.4897),
                "lead when seen": (0.2093, -0.8992, 5.3412),
                "surer moved images lost": (-0.1252, -0.6364, 2.3065),
                "aligned images lost to others": (0.2494, -0.5726, 2.2852),
                "old head's peak": (0.0951, -1.0021, 3.0063),
                "new classes": (0.1327, 0.235, 2.0676),
            },
        ),
        (
            0.4465,
            {
                "likeness between classes": (-0.2132, -0.1308, 0.815),
                "old classes": (0.0251, 0.6931, 6.9078),
                "new classes": (-0.0473, 0.6931, 1.6094),
                "few new classes": (0.1444, 0.2, 0.5),
            },
        ),
    ),
    "small head": (
        (
            0.3865,
            {
                "held-out hits": (0.6324, -0.6709, 2.3174),
                "moved images lost": (0.2506, -0.0899, 2.1244),
                "moved images lost to others": (-0.1578, -0.6689, 2.0066),
                "old classes": (-0.0119, -1.2629, 6.5612),
                "new classes": (-0.0666, -0.4581, 4.147),
                "few new classes": (-0.3387, -0.175, 0.725),
            },
        ),
        (
            0.157,
            {
                "likeness between classes": (0.0831, -0.1576, 0.8966),
                "old classes": (0.0203, 0.6931, 4.6052),
                "new classes": (-0.0467, 0.6931, 2.9957),
                "few new classes": (0.0216, 0.05, 0.5),
                "few images": (0.237, 0.1, 0.5),
            },
        ),
    ),
    "small head, one class": (
        (
            0.9488,
            {
                "lead when seen": (-0.3287, -0.9385, 3.5417),
                "surer moved images lost": (0.7745, -0.7353, 2.2059),
                "likeness of old rows": (-0.4922, -1.7028, 1.1083),
                "old rows' response": (-0.0989, -2.2824, 5.2566),
                "old head's peak": (0.3734, -0.674, 2.0221),
                "ignored mean": (-0.2293, -1.8711, 1.6132),
            },
        ),
        (0.2161, {"old classes": (0.063, 0.6931, 4.6052)}),
    ),
    "small head, one class, one image": (
        (
            0.0787,
            {
                "surer stand-ins lost": (0.3936, -0.4663, 2.2498),
                "stand-ins' spread": (-0.3198, -0.0469, 1.2347),
                "moved images lost": (0.0401, -0.2618, 0.7854),
                "surer moved images lost": (-1.4077, -0.0501, 0.1503),
                "likeness of old rows": (-0.8079, -1.7028, 1.1083),
                "old head's peak": (1.1181, -1.1147, 2.5987),
            },
        ),
        (0.9535, {"old classes": (-0.0468, 0.6931, 4.6052)}),
    ),
    "small head, one image": (
        (
            0.9488,
            {
                "other new classes' lead": (0.5507, -3.0818, 2.677),
                "other new classes' wins": (-0.1273, -0.7854, 2.3562),
                "surer moved images lost": (-0.4592, -0.443, 1.3291),
                "old head's peak": (0.363, -0.7865, 2.0472),
                "ignored mean": (0.1223, -1.9494, 1.8481),
                "new classes": (-0.0891, -0.4581, 4.147),
            },
        ),
        (
            -0.5215,
            {
                "likeness between classes": (-0.0529, -0.2082, 0.9747),
                "old classes": (-0.0181, 0.6931, 4.6052),
                "new classes": (0.361, 0.6931, 2.9957),
                "few new classes": (2.0981, 0.05, 0.5),
            },
        ),
    ),
}

LOSS: Models = {
    "large head": (
        (
            -0.6809,
            {
                "stand-ins' spread": (2.1057, 0.2152, 0.4302),
                "surer moved images lost": (0.1519, -0.2701, 2.1001),
                "likeness within classes": (-0.3048, -0.1361, 1.2153),
                "likeness of old rows": (0.0934, 0.0649, 0.3289),
                "old head's confidence": (0.2587, -0.485, 1.4914),
                "new classes": (0.0271, -1.3863, 4.1589),
            },
        ),
        (
            0.3544,
            {
                "likeness between classes": (-0.1105, 0.0, 0.6188),
                "old classes": (-0.0297, 5.2983, 6.9078),
                "new classes": (-0.0149, 0.0, 2.7726),
                "few new classes": (-0.0876, 0.0625, 1.0),
                "few images": (-0.0263, 0.1, 0.5),
            },
        ),
    ),
    "large head, one image": (
        (
            -0.7697,
            {
                "stand-ins lost": (0.0519, -0.56, 2.2773),
                "stand-ins' spread": (2.0167, 0.1875, 0.5179),
                "lead when seen": (0.0233, -0.4859, 4.1648),
                "surer moved images lost": (0.1442, -0.3049, 0.9147),
                "old head's confidence": (0.2648, -0.4917, 1.4967),
                "new classes": (0.001, -1.3863, 4.1589),
            },
        ),
        (
            0.3299,
            {
                "likeness between classes": (0.0185, 0.0, 0.6537),
                "old classes": (-0.0234, 5.2983, 6.9078),
                "new classes": (-0.0386, 0.0, 2.7726),
                "few new classes": (-0.0874, 0.0625, 1.0),
            },
        ),
    ),
    "old rows trained": (
        (
            0.1255,
            {
                "stand-ins lost": (0.7279, -0.7019, 2.3284),
                "stand-ins' margin": (-0.0934, -8.0179, 7.8785),
                "stand-ins' spread": (-0.517, -0.6089, 2.0005),
                "held-out hits": (-0.1254, -0.1784, 2.1539),
                "held-out lead": (0.1056, -1.9086, 5.6699),
                "lead when seen": (-0.2329, -1.1634, 5.7747),
                "likeness within classes": (0.247, -0.4367, 1.4055),
                "likeness of old rows": (-0.5824, -1.7028, 1.1083),
                "old rows' response": (0.2065, -2.2824, 5.2566),
                "new classes": (-0.0223, -0.8047, 2.4142),
                "few new classes": (0.0818, -0.2, 1.4),
            },
        ),
        (
            0.0391,
            {
                "likeness between classes": (0.6276, -0.0573, 0.834),
                "old classes": (-0.0037, 0.6931, 6.9078),
                "new classes": (0.0929, 0.0, 1.6094),
                "few new classes": (0.4433, 0.2, 1.0),
            },
        ),
    ),
    "old rows trained, one image": (
        (
            -0.0852,
            {
                "stand-ins lost": (0.6263, -0.6784, 2.3205),
                "stand-ins' margin": (-0.0884, -7.204, 7.6647),
                "stand-ins' spread": (-0.5306, -0.772, 2.4897),
                "moved images lost": (-0.2444, -0.4388, 2.2406),
                "aligned images lost to others": (0.3215, -0.5726, 2.2852),
                "likeness between classes": (0.6643, -0.6037, 1.288),
                "likeness of old rows": (-0.4453, -1.7028, 1.1083),
                "old rows' response": (0.1602, -2.1624, 5.133),
                "ignored mean": (0.1454, -1.9494, 1.8481),
                "new classes": (-0.0534, 0.235, 2.0676),
                "few new classes": (0.1631, 0.05, 0.65),
            },
        ),
        (
            0.2731,
            {
                "likeness between classes": (0.5106, -0.1308, 0.815),
                "old classes": (-0.0301, 0.6931, 6.9078),
                "new classes": (0.0668, 0.6931, 1.6094),
                "few new classes": (-0.2041, 0.2, 0.5),
            },
        ),
    ),
    "small head": (
        (
            -0.3325,
            {
                "stand-ins lost": (0.3426, -0.6326, 1.8979),
                "stand-ins' spread": (-1.1315, 0.0838, 0.5648),
                "lead when seen": (0.2571, -1.5939, 4.0317),
                "other new classes' lead": (-0.1999, -3.6068, 3.3106),
                "other new classes' wins": (0.0818, -0.7854, 2.3562),
                "moved images lost": (-0.1205, -0.0899, 2.1244),
                "old rows' response": (0.1231, -2.7468, 5.1708),
                "old head's confidence": (0.3088, -0.4114, 1.459),
                "old classes": (0.0748, -1.2629, 6.5612),
                "new classes": (0.0243, -0.4581, 4.147),
                "few images": (-0.3783, -0.1, 0.7),
            },
        ),
        (
            -0.2881,
            {
                "likeness between classes": (0.0373, -0.1576, 0.8966),
                "old classes": (0.0086, 0.6931, 4.6052),
                "new classes": (0.1878, 0.6931, 2.9957),
                "few new classes": (0.8931, 0.05, 0.5),
                "few images": (0.002, 0.1, 0.5),
            },
        ),
    ),
    "small head, one class": (
        (
            0.7626,
            {
                "stand-ins lost": (-0.4225, -0.461, 1.3829),
                "stand-ins' spread": (-0.0711, 0.1664, 0.6199),
                "held-out hits": (-0.1068, 0.1009, 2.0608),
                "held-out wins over old classes": (-0.1068, 0.1009, 2.0608),
                "held-out lead": (0.0165, -1.2007, 3.0908),
                "lead when seen": (0.062, -0.9385, 3.5417),
                "moved images lost": (-0.2497, 0.0, 2.0944),
                "surer moved images lost": (-0.1519, -0.7353, 2.2059),
                "likeness of old rows": (-0.1457, -1.7028, 1.1083),
                "old rows' response": (0.0626, -2.2824, 5.2566),
                "ignored mean": (-0.1268, -1.8711, 1.6132),
            },
        ),
        (0.4113, {"old classes": (-0.0663, 0.6931, 4.6052)}),
    ),
    "small head, one class, one image": (
        (
            -0.8802,
            {
                "stand-ins lost": (0.3997, -0.0165, 2.0999),
                "surer stand-ins lost": (-0.0951, -0.4663, 2.2498),
                "stand-ins' spread": (0.5796, -0.0469, 1.2347),
                "lead when seen": (-0.0017, -1.3953, 5.788),
                "moved images lost": (-0.0692, -0.2618, 0.7854),
                "surer moved images lost": (-1.9687, -0.0501, 0.1503),
                "likeness of old rows": (-0.2878, -1.7028, 1.1083),
                "old rows' response": (0.124, -4.3477, 6.1032),
                "old head's confidence": (0.2888, -0.4442, 1.4813),
                "old head's peak": (0.2182, -1.1147, 2.5987),
                "old classes": (0.0189, -1.2629, 6.5612),
            },
        ),
        (0.4847, {"old classes": (-0.0721, 0.6931, 4.6052)}),
    ),
    "small head, one image": (
        (
            -0.9425,
            {
                "stand-ins lost": (0.5472, -0.6479, 2.3022),
                "surer stand-ins lost": (-0.5294, -0.7486, 2.314),
                "stand-ins' margin": (0.0748, -5.0601, 5.376),
                "stand-ins' spread": (0.2459, 0.0182, 0.6484),
                "lead when seen": (0.1667, -2.1831, 5.1682),
                "moved images lost to others": (-0.0706, -0.5536, 1.6607),
                "aligned images lost to others": (0.0998, -0.7854, 2.3562),
                "old rows' response": (0.1426, -2.9546, 5.3971),
                "old head's confidence": (0.3413, -0.4418, 1.4803),
                "old head's peak": (0.2297, -0.7865, 2.0472),
                "new classes": (0.0474, -0.4581, 4.147),
            },
        ),
        (
            0.0575,
            {
                "likeness between classes": (0.1605, -0.2082, 0.9747),
                "old classes": (-0.0165, 0.6931, 4.6052),
                "new classes": (0.0555, 0.6931, 2.9957),
                "few new classes": (0.2938, 0.05, 0.5),
            },
        ),
    ),
}
