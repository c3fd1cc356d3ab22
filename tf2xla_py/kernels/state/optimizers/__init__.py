"""The optimizers' steps: rules.py has the arithmetic, and forms.py makes each rule's ops."""
