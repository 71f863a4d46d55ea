def coefficient_hessian(objective, point):
    return None
