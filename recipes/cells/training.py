"""Train the nucleus and lymphocyte networks: once without each fold, and once on everything."""

from recipes.cells.judging import held_out_figures, student_figures
from recipes.cells.refinement import Refinement
from recipes.cells.students import Targets, trained_lymphocyte_net, trained_nucleus_net
from recipes.cells.teachers import Corpus, model_labels, trained_teacher
from recipes.datasets import FOLDS
from recipes.loop import Run


def train_all(run: Run) -> None:
    """A fold's students learn from that fold's teacher alone, and the shipped ones from all."""
    corpus, teachers, students = Corpus(run), [], []
    for fold in range(FOLDS):
        teachers.append(labelled := model_labels(corpus, trained_teacher(run, corpus, fold)))
        print(f"teacher {fold}:", held_out_figures(corpus, fold, *labelled[:2]))
        targets = Targets(corpus, [labelled])
        students.append(trained_nucleus_net(run, targets, fold))
        print(f"student {fold}:", student_figures(corpus, fold, students[-1]))
        trained_lymphocyte_net(run, targets, fold, students[-1])
    targets = Targets(corpus, teachers)
    trained_lymphocyte_net(run, targets, None, trained_nucleus_net(run, targets, None, students[0]))
    Refinement(run).refined(run)
