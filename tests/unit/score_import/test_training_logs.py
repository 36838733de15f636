"""Training logs in the shapes that training loops write."""

import json
from pathlib import Path

import pytest

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError, SettingsError
from gengap.pipeline.score_import.training_logs import read_training_log

RECORDS = [
    {"epoch": 1, "train_loss": 0.6, "val_loss": 0.7, "val_acc": 0.5},
    {"epoch": 2, "train_loss": 0.3, "val_loss": 0.4, "val_acc": 0.75},
]
EQUIVALENT_LOGS = {
    "lists.json": '{"train_loss": [0.6, 0.3], "val_loss": [0.7, 0.4], "val_acc": [0.5, 0.75]}',
    "keras.json": '{"loss": [0.6, 0.3], "val_loss": [0.7, 0.4], "val_accuracy": [0.5, 0.75]}',
    "records.json": json.dumps(RECORDS),
    "records.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "sheet.csv": "My run\n\nEpoch;Train Loss;Val Loss;Val Acc\n1;0,6;0,7;50\n\n2;0,3;0,4;75\n",
    "slashes.csv": "loss/train,loss/val,valAcc\n0.6,0.7,50%\n0.3,0.4,75%\n",
    "long.csv": "epoch,phase,loss,acc\n1,train,0.6,\n1,val,0.7,0.5\n2,train,0.3,\n2,val,0.4,0.75\n",
    "trainer_state.json": json.dumps(
        {
            "global_step": 4,
            "log_history": [
                {"epoch": 0.5, "step": 1, "loss": 0.7},
                {"epoch": 1.0, "step": 2, "loss": 0.5},
                {"epoch": 1.0, "step": 2, "eval_loss": 0.7, "eval_accuracy": 0.5},
                {"epoch": 2.0, "step": 4, "loss": 0.3},
                {"epoch": 2.0, "step": 4, "eval_loss": 0.4, "eval_accuracy": 0.75},
                {"epoch": 2.0, "step": 4, "train_loss": 0.5, "train_runtime": 9},
            ],
        }
    ),
}


def read_log(text, name="log.csv", **roles):
    Path(name).write_text(text)
    return read_training_log(Path(name), roles).set_index(["split", "epoch"])


@pytest.mark.parametrize("name", EQUIVALENT_LOGS)
def test_usual_shapes_give_the_same_curves(name):
    curves = read_log(EQUIVALENT_LOGS[name], name)
    assert curves["loss"].to_dict() == pytest.approx(
        {("train", 1): 0.6, ("train", 2): 0.3, ("valid", 1): 0.7, ("valid", 2): 0.4}
    )
    assert curves["accuracy"].dropna().to_dict() == {("valid", 1): 0.5, ("valid", 2): 0.75}


def test_lightning_rows_are_merged_by_epoch():
    curves = read_log(
        "epoch,lr-Adam,step,train_acc,train_loss_epoch,train_loss_step,val_loss\n"
        ",0.1,0,,,,\n0,,0,0.4,,9,\n0,,1,0.6,,9,\n0,,1,,,,0.7\n0,,1,,0.6,,\n"
        ",0.01,2,,,,\n1,,3,0.8,,9,\n1,,3,,,,0.4\n1,,3,,0.3,,\n"
    )
    assert curves.loc["train", ["loss", "accuracy", "learning_rate"]].to_dict("index") == {
        0: {"loss": 0.6, "accuracy": 0.5, "learning_rate": 0.1},
        1: {"loss": 0.3, "accuracy": 0.8, "learning_rate": 0.01},
    }
    assert curves.loc["valid", "loss"].tolist() == [0.7, 0.4]


def test_a_diverged_epoch_has_no_value():
    assert read_log("epoch,loss\n1,0.5\n2,inf\n3,nan\n")["loss"].to_dict() == {("train", 1): 0.5}


def test_roles_name_unusual_columns():
    curves = read_log("step,bce,val_balanced_acc\n10,0.5,0.9\n", step="epoch", bce="valid_loss")
    assert curves["loss"].to_dict() == {("valid", 10): 0.5} and curves["accuracy"].isna().all()
    with pytest.raises(SettingsError, match="valid_loss"):
        read_log("epoch,bce\n1,0.5\n", bce="valid_los")


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("step,loss\n10,0.5\n", AmbiguousInputError, "--role step=epoch"),
        ("epoch,val_loss,eval_loss\n1,0.5,0.6\n", AmbiguousInputError, "=ignore"),
        ("fold,epoch,loss\na,1,1\na,2,1\nb,1,1\nb,2,1\n", AmbiguousInputError, "row 4.*=seed"),
        ("epoch,val_acc\n1,0.5\n2,450\n", GengapError, "row 3.*450"),
        ("epoch,loss\n1,0.5\n2,high\n", GengapError, "row 3.*high"),
        ("epoch,seconds\n1,30\n", GengapError, "no loss.*seconds"),
        ("a,b\n1,2\n", GengapError, "no header row.*train_loss"),
    ],
)
def test_an_ambiguous_or_malformed_log_names_the_cause(text, error, cause):
    with pytest.raises(error, match=cause):
        read_log(text)
