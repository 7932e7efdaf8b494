"""The rows of the table of methods that come from papers. A new network is a new row."""

from trafficfsl.models.methods.row import Method

IMPROVED = (
    "has our improvements on CL-MetaFlow by default, so its scores do not test that paper. "
    "The method as printed is cl-metaflow-paper"
)

# fmt: off
PAPER_METHODS = {
    # The first paper, on the four views.
    "cl-metaflow-paper": Method(
        "Views: SupCon, then episodes of prototypes, as the paper prints it",
        lambda n: n.Composition(
            n.ViewEncoder, (n.ViewSupCon, n.Episodic), n.Prototypes, n.PrintedOptions),
        remark="is CL-MetaFlow as its paper prints it. Our improvement on it is cl-metaflow"),
    "cl-metaflow": Method(
        "Views: our improvement on cl-metaflow-paper, with an encoder that tells exact sizes apart",
        lambda n: n.Composition(
            n.ViewEncoder, (n.ViewSupCon, n.Episodic), n.Prototypes, n.MetaFlowOptions),
        remark=IMPROVED),
    "cl-metaflow-attention": Method(
        "Views: cl-metaflow, with the views summed by attention",
        lambda n: n.Composition(
            n.AttentionEncoder, (n.ViewSupCon, n.Episodic), n.Prototypes, n.MetaFlowOptions),
        remark=IMPROVED),
    "cl-metaflow-adapter": Method(
        "Views: cl-metaflow, with a network in place of the distance",
        lambda n: n.Composition(
            n.ViewEncoder, (n.ViewSupCon, n.Episodic), n.Adapter, n.MetaFlowOptions),
        remark=IMPROVED),
    "protonet": Method(
        "Views: episodes of prototypes, from scratch",
        lambda n: n.Composition(n.ViewEncoder, (n.Episodic,), n.Prototypes)),
    "maml": Method(
        "Views: second-order MAML",
        lambda n: n.Composition(n.ViewEncoder, (n.Episodic,), n.MamlHead)),
    "ae-protonet": Method(
        "Views: an autoencoder, then episodes of prototypes",
        lambda n: n.Composition(n.ViewEncoder, (n.Reconstruction, n.Episodic), n.Prototypes)),
    "simclr-protonet": Method(
        "Views: SimCLR, then episodes of prototypes",
        lambda n: n.Composition(n.ViewEncoder, (n.SimClr, n.Episodic), n.Prototypes)),
    "meta-baseline": Method(
        "Views: a classifier, then episodes of prototypes by cosine",
        lambda n: n.Composition(n.ViewEncoder, (n.CrossEntropy, n.Episodic), n.CosinePrototypes)),
    "supcon-finetune": Method(
        "Views: SupCon, and a linear head",
        lambda n: n.Composition(n.ViewEncoder, (n.ViewSupCon,), n.Linear)),
    "t-sanitation": Method(
        "Views: a contrastive masked autoencoder, then episodes of prototypes",
        lambda n: n.Composition(n.ViewEncoder, (n.MaskedContrast, n.Episodic), n.Prototypes)),

    # The second paper, on the packet series.
    "baseline": Method(
        "CNN: a classifier, and a linear head",
        lambda n: n.Composition(n.Cnn, (n.CrossEntropy,), n.Linear)),
    "baseline-classemb": Method(
        "CNN: a cosine classifier, and a cosine head",
        lambda n: n.Composition(n.Cnn, (n.CosineCrossEntropy,), n.ClassEmbeddings)),
    "baseline-lr": Method(
        "CNN: a classifier, and logistic regression",
        lambda n: n.Composition(n.Cnn, (n.CrossEntropy,), n.LogisticRegression)),
    "baseline-nn": Method(
        "CNN: a classifier, and the nearest neighbour",
        lambda n: n.Composition(n.Cnn, (n.CrossEntropy,), n.NearestNeighbour)),
    "rfs-distill-lr": Method(
        "CNN: baseline-lr with self-distillation",
        lambda n: n.Composition(n.Cnn, (n.CrossEntropy, n.Distillation), n.LogisticRegression)),
    "rfs-distill-nn": Method(
        "CNN: baseline-nn with self-distillation",
        lambda n: n.Composition(n.Cnn, (n.CrossEntropy, n.Distillation), n.NearestNeighbour)),
    "baseline-tl": Method(
        "CNN: baseline, with the head trained in ordinary batches",
        lambda n: n.Composition(n.Cnn, (n.CrossEntropy,), n.BatchedLinear)),
    "baseline-classemb-tl": Method(
        "CNN: baseline-classemb, with the head trained in ordinary batches",
        lambda n: n.Composition(n.Cnn, (n.CosineCrossEntropy,), n.BatchedClassEmbeddings)),
    "relationnet": Method(
        "CNN: episodes with a learned relation score",
        lambda n: n.Composition(n.Cnn, (n.RelationEpisodic,), n.Relation)),
    "simclr": Method(
        "CNN: SimCLR, and a linear head",
        lambda n: n.Composition(n.Cnn, (n.SimClr,), n.Linear)),
    "supcon": Method(
        "CNN: SupCon, and a linear head",
        lambda n: n.Composition(n.Cnn, (n.SupCon,), n.Linear)),
    "simclr-classemb": Method(
        "CNN: SimCLR, and a cosine head",
        lambda n: n.Composition(n.Cnn, (n.SimClr,), n.ClassEmbeddings)),
    "supcon-classemb": Method(
        "CNN: SupCon, and a cosine head",
        lambda n: n.Composition(n.Cnn, (n.SupCon,), n.ClassEmbeddings)),
    "protonet-cnn": Method(
        "CNN: episodes of prototypes",
        lambda n: n.Composition(n.Cnn, (n.ProtoNetEpisodic,), n.Prototypes)),
    "maml-cnn": Method(
        "CNN: second-order MAML",
        lambda n: n.Composition(n.Cnn, (n.MamlEpisodic,), n.MamlHead)),
    "monolithic": Method(
        "CNN: trained from scratch on the enrolled flows alone",
        lambda n: n.Monolithic),
    "input-nn": Method(
        "The nearest neighbour by L1 distance over the first ten packets",
        lambda n: n.Composition(n.FirstPackets, (), n.NearestByL1)),
}
# fmt: on
