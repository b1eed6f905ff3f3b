"""CatBoost's names for parameters, objectives and metrics."""

from jboost._base.foreign_names import NOTHING_LIKE_IT, ForeignNames, by_name

_PARAMETERS = {
    "iterations": "n_rounds",
    "depth": "max_depth",
    "l2_leaf_reg": "reg_lambda",
    "rsm": "colsample_bylevel",
    "loss_function": "objective",
    "od_wait": "early_stopping_rounds",
    "cat_features": "categorical_features",
    "classes_count": "num_class",
    "thread_count": "nthread",
}
_OBJECTIVES = {
    "RMSE MultiRMSE": "reg:squarederror",
    "MAE": "reg:absoluteerror",
    "Poisson": "count:poisson",
    "Logloss MultiLogloss": "binary:logistic",
    "CrossEntropy MultiCrossEntropy": "reg:logistic",
    "MultiClass": "multi:softprob",
}
_METRICS = {"RMSE": "rmse", "MAE": "mae", "Logloss CrossEntropy": "logloss", "MultiClass": "mlogloss"}

_PARAMETER_ADVICE = {
    "border_count": "Write max_bin, which counts bins and so is larger by 1",
    "one_hot_max_size": "Write max_cat_to_onehot, which is larger by 1",
    "od_type od_pval": "Leave it out: early_stopping_rounds is the only rule for stopping",
    "use_best_model": "Leave it out: with early_stopping_rounds, predictions stop at the best round",
    "eval_fraction": "Hold out the rows yourself, and pass them as eval_set",
    "custom_metric custom_loss": "List all metrics in eval_metric. Early stopping watches the last",
    "class_weights": "Pass sample_weight, or give the classifier class_weight, as a dict by label",
    "auto_class_weights": 'Pass sample_weight, or give the classifier class_weight="balanced"',
    "class_names": "Leave it out: the classifier finds the labels in y",
    "target_border": "Pass y > target_border as the labels",
    "bootstrap_type bagging_temperature mvs_reg sampling_unit sampling_frequency": (
        'Rows are sampled for each tree by subsample. The nearest to "MVS" is sampling_method="gradient_based"'
    ),
    "random_strength random_score_type": "Leave it out. For more random splits, use colsample_bynode or extra_trees",
    "task_type devices device_config": 'Write device="cpu" or "cuda", or leave it out to use a GPU if there is one',
    "nan_mode": "Leave it out: each split learns which way missing values go",
    "ignored_features": "Drop those columns from X",
    "text_features": "Only jboost.auto_fit and its estimators learn from free text, so pass it to one of those",
    "embedding_features": "Give each entry of the vector a column of its own",
    "simple_ctr combinations_ctr per_feature_ctr ctr_description max_ctr_complexity ctr_target_border_count "
    "ctr_leaf_count_limit ctr_history_unit store_all_simple_ctr counter_calc_method final_ctr_computation_mode": (
        'The nearest is categorical_encoding="target", which has no such options'
    ),
    "logging_level metric_period": "Pass progress to jboost.fit, or verbose to an estimator's fit",
    "callback": "Pass callbacks to fit",
    "save_snapshot snapshot_file snapshot_interval": "Pass checkpoint to jboost.fit",
    "allow_writing_files train_dir": "Leave it out: jboost writes no logs",
    "leaf_estimation_method leaf_estimation_iterations leaf_estimation_backtracking score_function has_time "
    "feature_border_type per_float_feature_quantization input_borders output_borders model_size_reg "
    "model_shrink_rate model_shrink_mode langevin diffusion_temperature posterior_sampling best_model_min_trees "
    "fold_permutation_block fold_len_multiplier approx_on_full_history allow_const_label fixed_binary_splits "
    "penalties_coefficient first_feature_use_penalties per_object_feature_penalties tokenizers dictionaries "
    "feature_calcers text_processing used_ram_limit gpu_ram_part pinned_memory_size gpu_cat_features_storage "
    "data_partition dev_score_calc_obj_block_size dev_efb_max_buckets sparse_features_conflict_fraction "
    "name metadata": NOTHING_LIKE_IT,
}
_OBJECTIVE_ADVICE = {
    "Quantile MultiQuantile": 'Write "reg:quantileerror", with quantile_alpha for alpha',
    "Expectile": 'Write "reg:expectileerror", with expectile_alpha for alpha',
    "Tweedie": 'Write "reg:tweedie", with tweedie_variance_power for variance_power',
    "Huber": 'The nearest is "reg:pseudohubererror", with huber_slope for delta',
    "MAPE": 'Write "reg:absoluteerror", with weights of 1 / max(abs(y), 1)',
    "RMSEWithUncertainty": 'The nearest is jboost.objectives.distribution("normal")',
    "MultiClassOneVsAll": 'Write "binary:logistic", with a column of y for each class',
    "Cox": 'Write "survival:cox"',
    "SurvivalAft": 'Write "survival:aft", with infinity in the place of an upper bound of -1',
    "PairLogit PairLogitPairwise": 'The nearest is "rank:pairwise"',
    "YetiRank YetiRankPairwise LambdaMart StochasticRank QueryRMSE QuerySoftMax": 'The nearest is "rank:ndcg"',
    "Lq LogCosh LogLinQuantile Focal": "Write its loss for jboost.objectives.from_loss",
}
_METRIC_ADVICE = {
    "AUC": 'Write "auc"',
    "PRAUC": 'The nearest is "aucpr"',
    "Accuracy ZeroOneLoss": 'The share of wrong classes is "error", or "merror" for more than two',
    "MAPE": 'The nearest is "mape"',
    "MSLE": 'Its square root is "rmsle"',
    "Poisson": 'It differs by a constant from "poisson-nloglik"',
    "Tweedie": 'Write "tweedie-nloglik"',
    "Quantile": 'Write "quantile", with quantile_alpha for alpha',
    "NDCG": 'Write "ndcg", or "ndcg@10" for top=10',
    "MAP": 'Write "map", or "map@10" for top=10',
    "R2 F1 TotalF1 Precision Recall MCC Kappa BalancedAccuracy BrierScore MedianAbsoluteError SMAPE": (
        "Pass a function of (y_true, y_pred) that computes it. A classifier's y_pred holds probabilities"
    ),
}

CATBOOST = ForeignNames(
    "CatBoost",
    aliases={"parameter": _PARAMETERS, "objective": by_name(_OBJECTIVES), "metric": by_name(_METRICS)},
    advice={
        "parameter": by_name(_PARAMETER_ADVICE),
        "objective": by_name(_OBJECTIVE_ADVICE),
        "metric": by_name(_METRIC_ADVICE),
    },
)
