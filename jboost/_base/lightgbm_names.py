"""LightGBM's names for parameters, objectives and metrics."""

from jboost._base.foreign_names import NOTHING_LIKE_IT, ForeignNames, NameKind, by_name

PARAMETERS = by_name(
    {
        "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds max_iter": "n_rounds",
        "shrinkage_rate": "learning_rate",
        "random_seed": "seed",
        "objective_type application app loss": "objective",
        "metric metrics metric_types": "eval_metric",
        "early_stopping_round n_iter_no_change": "early_stopping_rounds",
        "lambda_l2 l2_regularization": "reg_lambda",
        "lambda_l1 l1_regularization": "reg_alpha",
        "min_gain_to_split min_split_gain": "gamma",
        "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian": "min_child_weight",
        "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf": "min_child_samples",
        "extra_tree": "extra_trees",
        "linear_trees": "linear_tree",
        "drop_rate": "rate_drop",
        "max_tree_output max_leaf_output": "max_delta_step",
        "feature_fraction sub_feature": "colsample_bytree",
        "feature_fraction_bynode sub_feature_bynode": "colsample_bynode",
        "monotone_constraint monotonic_cst": "monotone_constraints",
        "max_bins": "max_bin",
        "categorical_feature cat_feature categorical_column cat_column": "categorical_features",
        "num_classes": "num_class",
        "device_type": "device",
        "num_threads num_thread nthreads": "nthread",
    }
)
OBJECTIVES = by_name(
    {
        "regression regression_l2 l2 mse mean_squared_error rmse l2_root root_mean_squared_error": "reg:squarederror",
        "regression_l1 l1 mae mean_absolute_error": "reg:absoluteerror",
        "poisson": "count:poisson",
        "gamma": "reg:gamma",
        "tweedie": "reg:tweedie",
        "binary": "binary:logistic",
        "cross_entropy xentropy": "reg:logistic",
        "multiclass softmax": "multi:softprob",
        "lambdarank": "rank:ndcg",
    }
)
METRICS = by_name(
    {
        "l2_root root_mean_squared_error": "rmse",
        "l1 mean_absolute_error regression_l1": "mae",
        "binary_logloss binary cross_entropy xentropy": "logloss",
        "binary_error": "error",
        "multi_logloss multiclass softmax": "mlogloss",
        "multi_error": "merror",
    }
)

_ADVICE: dict[NameKind, dict[str, str]] = {
    "parameter": by_name(
        {
            "num_leaves num_leaf max_leaf max_leaf_nodes": (
                'Write max_leaves, with grow_policy="lossguide" and max_depth=0'
            ),
            "bagging_fraction sub_row bagging": "Write subsample. It always applies, without a bagging_freq",
            "bagging_freq subsample_freq": "Leave it out: subsample draws new rows for every tree",
            "is_unbalance unbalance unbalanced_sets": (
                "Write scale_pos_weight, as the negative rows over the positive, or give the classifier "
                'class_weight="balanced"'
            ),
            "pos_bagging_fraction neg_bagging_fraction": "Use subsample, and scale_pos_weight or sample_weight",
            "data_sample_strategy top_rate other_rate": 'Write sampling_method="gradient_based", with subsample',
            "uniform_drop": 'Write sample_type="uniform" or "weighted"',
            "xgboost_dart_mode": "Leave it out: DART always weighs its trees as XGBoost does",
            "zero_as_missing": "Write missing=0",
            "use_missing": "NaN is always missing, so fill it in X",
            "poisson_max_delta_step": "Write max_delta_step",
            "lambdarank_truncation_level": "Write lambdarank_num_pair_per_sample",
            "lambdarank_norm": "Write lambdarank_normalization",
            "label_gain": "Pass the gains as labels, with ndcg_exp_gain=False",
            "eval_at ndcg_eval_at ndcg_at": 'Put it in the name of the metric, as in "ndcg@10"',
            "first_metric_only": "Early stopping watches the last metric, so put that one last",
            "boost_from_average": "The intercept is fitted unless you set base_score",
            "bagging_seed feature_fraction_seed data_random_seed extra_seed drop_seed": (
                "Write seed, which sets all random draws"
            ),
            "subsample_for_bin bin_construct_sample_cnt min_data_in_bin min_data_per_group cat_smooth cat_l2 "
            "max_drop sigmoid reg_sqrt feature_pre_filter max_bin_by_feature monotone_constraints_method "
            "monotone_penalty feature_contri early_stopping_min_delta cegb_tradeoff cegb_penalty_split "
            "use_quantized_grad enable_bundle histogram_pool_size tree_learner gpu_use_dp": NOTHING_LIKE_IT,
        }
    ),
    "objective": by_name(
        {
            "quantile": 'Write "reg:quantileerror", with quantile_alpha for alpha, which is the L1 penalty here',
            "huber": 'The nearest is "reg:pseudohubererror", with huber_slope for alpha, which is the L1 penalty here',
            "mape mean_absolute_percentage_error": 'Write "reg:absoluteerror", with weights of 1 / max(abs(y), 1)',
            "multiclassova multiclass_ova ova ovr": 'Write "binary:logistic", with a column of y for each class',
            "rank_xendcg xendcg": 'The nearest is "rank:ndcg"',
            "fair cross_entropy_lambda xentlambda": "Write its loss for jboost.objectives.from_loss",
        }
    ),
    "metric": by_name(
        {
            "l2 mse mean_squared_error regression regression_l2": 'Its square root is "rmse"',
            "average_precision": 'The nearest is "aucpr"',
            "poisson": 'It differs by a constant from "poisson-nloglik"',
            "gamma": 'Write "gamma-nloglik"',
            "gamma_deviance": 'Write "gamma-deviance", which is a mean',
            "tweedie": 'Write "tweedie-nloglik"',
            "huber": 'The nearest is "mphe"',
        }
    ),
}

LIGHTGBM = ForeignNames("LightGBM", {"parameter": PARAMETERS, "objective": OBJECTIVES, "metric": METRICS}, _ADVICE)
