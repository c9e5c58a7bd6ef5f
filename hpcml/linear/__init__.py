"""Ridge, logistic regression and the linear SVM."""
