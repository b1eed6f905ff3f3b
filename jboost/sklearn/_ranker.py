"""`JBoostRanker`, which stands in for `XGBRanker`."""

from typing import Any, Self

import narwhals as nw
import numpy as np

from jboost._common.document import Entry
from jboost._model.model import Model
from jboost._tables.frames import as_frame, check_indexes
from jboost._train.evaluation import EvalSet
from jboost.sklearn._base import XGBoostLike
from jboost.sklearn._estimator import all_or_nothing
from jboost.sklearn._inputs import either, eval_entries
from jboost.sklearn._metrics import declared_metrics
from jboost.sklearn._parameters import estimator


@estimator
class JBoostRanker(XGBoostLike):
    """Gradient-boosted trees that order the rows within queries, in place of `XGBRanker`.

    The parameters are those of `jboost.Params`, under the names that XGBoost's estimators give them. A data frame's
    column named "qid" names the queries and is no feature, which lets them travel through cross-validation.

    Attributes:
        model_: The fitted `jboost.Model`.

    Examples:
        >>> X, y, qid = np.tile([[0.0], [1.0]], (20, 1)), np.tile([0, 1], 20), np.arange(40) // 2
        >>> jboost.sklearn.JBoostRanker().fit(X, y, qid=qid).score(X, y, qid=qid)
        1.0
    """

    objective: Any = "rank:ndcg"
    _kind = "ranker"

    @all_or_nothing
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        qid: Any = None,
        group: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        eval_group: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        init_model: Any = None,
        xgb_model: Any = None,
        feature_weights: Any = None,
        callbacks: Any = None,
        verbose: bool | int | None = None,
        eval_metric: Any = None,
        init_score: Any = None,
        eval_init_score: Any = None,
        eval_sample_weight: Any = None,
    ) -> Self:
        """Fit the trees. Arguments that are not described here are as for `JBoostRegressor.fit`.

        Args:
            y: Each row's relevance.
            qid: Each row's query, in any order.
            group: The lengths of consecutive queries, in place of `qid`.
            sample_weight: A weight for each query, as for `jboost.fit`, or the same for each of its rows.
            eval_qid: A list with the `qid` of each evaluation set.
            eval_group: A list with the `group` of each evaluation set.

        Returns:
            The estimator.
        """
        X, qid = _with_queries(X, qid, group)
        if qid is None:
            raise ValueError(
                "A ranker compares rows within queries, but none were given. Pass qid or group, or give X a column "
                "'qid'. To rank all rows as one list, pass group=[len(X)]."
            )
        X, base_margin = self._with_offset(X, either(base_margin=base_margin, init_score=init_score))
        self._has_queries = True
        earlier = self._earlier(init_model, xgb_model)
        train = EvalSet(self._start_fit(X, y), y, sample_weight, base_margin, qid)
        weights = either(sample_weight_eval_set=sample_weight_eval_set, eval_sample_weight=eval_sample_weight)
        margins = either(base_margin_eval_set=base_margin_eval_set, eval_init_score=eval_init_score)
        lists = {"sample_weight_eval_set": weights, "base_margin_eval_set": margins}
        entries = eval_entries(eval_set, eval_qid=eval_qid, eval_group=eval_group, **lists)
        sets: list[EvalSet] = []
        for X, y, qid, group, weights, margins in entries:
            X, qid = _with_queries(X, qid, group)
            self._require_queries(qid, "Pass eval_qid or eval_group")
            sets.append(self._eval_set(len(sets), X, y, weights, margins, qid))
        overrides = {"feature_weights": feature_weights, "eval_metric": eval_metric}
        return self._fit(train, sets, earlier, overrides, callbacks, verbose)

    def score(self, X: Any, y: Any, *, qid: Any = None, sample_weight: Any = None, base_margin: Any = None) -> float:
        """Compute the last `eval_metric`, or else the objective's default one, negated if smaller is better."""
        X, qid = _with_queries(X, qid)
        check_indexes(X=X, y=y, qid=qid, sample_weight=sample_weight)
        scores = self.predict(X, base_margin=base_margin)
        self._require_queries(qid, "Pass qid")
        metric = declared_metrics(self._metric, self.model_.objective, EvalSet(X, y, sample_weight, qid=qid))[-1]
        score = float(metric(scores, y, sample_weight, qid=qid))
        return score if metric.maximize else -score

    def _predict(self, X: Any, *options: Any) -> np.ndarray:
        return super()._predict(_with_queries(X)[0], *options)

    def _inferred(self) -> dict[str, Any]:
        return {"objective": self.objective or "rank:ndcg"}

    def _record(self) -> dict[str, Any]:
        return super()._record() | {"has_queries": self._has_queries}

    def _attributes_from(self, model: Model, record: Entry | None) -> dict[str, Any]:
        has_queries = record is None or record["has_queries"].of_type(bool)
        return super()._attributes_from(model, record) | {"_has_queries": has_queries}

    def _require_queries(self, qid: Any, cure: str) -> None:
        if self._has_queries and qid is None:
            raise ValueError(f"The training data has queries, but these rows have none. {cure}, or a column 'qid'.")


def _with_queries(X: Any, qid: Any = None, group: Any = None) -> tuple[Any, Any]:
    """Return the table without any column "qid", and each row's query, or None if no queries are given."""
    frame, found = as_frame(X, "X"), [] if qid is None else [qid]
    if group is not None:
        lengths = np.asarray(group)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or not ((lengths >= 0) & (lengths % 1 == 0)).all():
            raise ValueError(f"group must list the whole number of rows in each query, but is {group!r}")
        found.append(np.repeat(np.arange(len(lengths)), lengths.astype(np.int64)))
    if isinstance(frame, nw.DataFrame) and "qid" in frame.columns:
        found.append(frame["qid"].to_numpy())
        X = frame.drop("qid").to_native()
    if len(found) > 1:
        raise ValueError("Name the queries in one way only: by qid, by group or by a column 'qid'")
    return X, found[0] if found else None
