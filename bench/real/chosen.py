"""The cases of the `real` suite, chosen by what users do. None is dropped for its result."""

from functools import partial

from bench.case import Case, Data

F32, F64 = "float32", "float64"
SCALED = {"scale": True}
FASHION = Data(60_000, 784, "uint8", "fashion")
GPT2_EMBEDDINGS = Data(50_257, 768, F32, "gpt2_embeddings")
_case = partial(Case, call="fit_transform")


def cases():
    # Embeddings, made shorter for search or clustering.
    yield _case(GPT2_EMBEDDINGS, 100)
    yield _case(Data(20_000, 384, F32, "sentence_embeddings"), 64)
    yield _case(Data(5000, 2048, F32, "resnet_features"), 128)
    # Activations and weights.
    yield _case(Data(2048, 768, F32, "gpt2_layer6"), 16)
    yield _case(Data(4096, 3072, F32, "gpt2_neurons"), 32)
    yield _case(Data(2738, 384, F32, "dino_patches"), 3)
    yield _case(Data(3072, 768, F32, "gpt2_weights"), 50)
    # Images. Whitening a patch takes all of its components.
    yield _case(FASHION, 50)
    yield _case(Data(1_000_000, 36, F32, "fashion_patches"), None)
    yield _case(Data(200_000, 192, F32, "photo_patches"), 32)
    yield _case(Data(1797, 64, F64, "digits"), 2)
    # Genes and single cells.
    yield _case(Data(128, 12_625, F64, "leukaemia"), 10)
    yield _case(Data(189, 500, F64, "tissues"), 10, options=SCALED)
    yield _case(Data(271, 47_192, F32, "myoblasts"), 50)
    yield _case(Data(283, 914, "int32", "blood_cells", container="csr"), 20)
    # Text.
    yield _case(Data(117_659, 18_277, F64, "gloss_tfidf", container="csr"), 100)
    yield _case(Data(10_644, 2842, F64, "quotation_tfidf", container="csr"), 30)
    yield _case(Data(10_644, 13_109, "int64", "quotation_counts", container="csr"), 20)
    # Tables. Those of mixed units are scaled.
    yield _case(Data(5822, 85, "int64", "insurance", container="frame"), 10, options=SCALED)
    yield _case(Data(4654, 67, "mixed", "car_choices", container="frame"), 10, options=SCALED)
    houses = Data(2930, 75, "mixed", "houses", container="frame")
    yield _case(houses, 20, options=SCALED)
    yield _case(Data(327_346, 12, "mixed", "flights", container="frame"), 5, options=SCALED)
    yield _case(Data(2436, 25, "mixed", "personality", container="frame"), 5)
    yield _case(Data(215, 100, F64, "meat_spectra"), 10)
