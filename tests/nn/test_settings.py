from egt_dgl.settings import DEFAULTS, Group, Settings

RELEASED = """
width heads layers dropout feature_dropout attention_dropout batch_norm linear_skip ffn_ratio table_embedding
eigenvectors random_walks virtual_node readout activation scale eps aggregate score_bias aggregate_scale pre_norm
degree_power directed_scores id_embedding self_loops normalise_features keep_zeros noise fanouts resample rescale
sampled_evaluation folds validation test stratified split_seed leak_weights metric class_weights optimiser schedule
warmup_epochs clip_norm epochs learning_rate halve_at weight_decay batch_size patience precision
"""


def test_the_order_in_which_records_list_them():
    names = RELEASED.split()
    assert [name for name in DEFAULTS if name in names] == names
    assert list(Settings(readout="sum", epochs=3, heads=2, layers=3).changes()) == [
        "heads",
        "layers",
        "readout",
        "epochs",
    ]


def test_every_setting_is_in_a_group():
    assert {name for group in Group.__subclasses__() for name in group.model_fields} == DEFAULTS.keys()
